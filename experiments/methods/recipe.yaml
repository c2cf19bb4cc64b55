# One method, as its config in countdown3/ has it, improves one pupil. run.sh gives the other puzzles.
seed: 0
split: test_inputs
puzzle: countdown
pupil: shipped:benchmark/pupil
budget: 8
context: 72  # ends a search soon after its budget
arms:
  step-apa: {}
  step-ppo: {train.config: countdown3/step-ppo}
  apa: {train.config: countdown3/apa}
  ppo: {train.config: countdown3/ppo}
  awr: {train.config: countdown3/awr}
  grpo: {train.config: countdown3/grpo}
  grpo-k3: {train.config: countdown3/grpo-k3}
  dr-grpo: {train.config: countdown3/dr-grpo}
  dapo: {train.config: countdown3/dapo}
  gspo: {train.config: countdown3/gspo}
  rloo: {train.config: countdown3/rloo}
  star: {train.config: countdown3/star}
  guided: {train.config: countdown3/star, train.data.repairs: 2}
  # `step-apa` with the best schedule of swaps, and with the best fixed reference.
  scheduled:
    train.trainer.callbacks.every_n_rounds: 16
    train.model.loss.lambda_: 0.002
    train.model.value_loss.weight: 1000
  fixed:
    train.trainer.callbacks: []
    train.model.loss.lambda_: 0.02
    train.model.value_loss.weight: 100
stages:
  data:
    command: generate
    puzzle: ${puzzle}
    strategy: optimal  # no method reads its traces
    count: 20000
    held-out-count: 2000
    seed: 1
    out: ${out}/data
  before: &evaluate
    command: evaluate
    label: pupil
    model: ${pupil}
    problems: ${out}/data
    split: ${split}
    budget: ${budget}
    out: ${out}/before.jsonl
  train:
    command: fit
    config: countdown3/step-apa
    seed_everything: ${seed}
    trainer.check_val_every_n_epoch: 1000  # the last model counts
    data.source: ${out}/data
    data.evaluation_size: 300
    model.task: sos_lightning.tasks.search.SearchTask
    model.task.puzzle: ${puzzle}
    model.task.budget: ${budget}
    model.task.step_cost: 0  # the reward is 1 or 0
    model.task.suboptimal: 1
    model.policy.path: ${pupil}
    model.policy.context: ${context}
  after:
    <<: *evaluate
    label: trained
    model: ${out}/train/model
    out: ${out}/after.jsonl
