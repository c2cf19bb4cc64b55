# The five-number model goes on with four numbers alone.
seed: 0
start: experiments/countdown5/model
stages:
  data:
    command: generate
    numbers: 4
    largest: [99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 13]
    held-out-targets: [14, 39, 41, 57, 62, 81, 87, 89, 96, 24]
    count: 320000
    held-out-count: 1000
    strategy: planned
    # The pupil only estimates a last step's result, and a wider `near` forgives a poor estimate.
    teacher-options: {late: 0.35, near: 8, budget: 62}
    dialect: stack
    seed: 2${seed}  # not the problems of `countdown5`
    out: ${out}/data
  more:
    command: fit
    config: countdown5/whole
    seed_everything: ${seed}
    data.source: ${out}/data
    data.batch_size: 80
    data.evaluation_size: 1000
    model.task.budget: 62
    model.policy.path: ${start}
    model.policy.context: 576
    model.optimizer.lr: 0.0035
    model.optimizer.embedding_lr: 0.002
    model.optimizer.other_lr: 0.001
    trainer.max_steps: 4000
    trainer.check_val_every_n_epoch: 20
  problems:
    command: generate
    numbers: 4
    count: 1
    held-out-count: 2000
    strategy: planned
    teacher-options: {near: 8}
    dialect: stack
    out: ${out}/problems
  before: &evaluate
    command: evaluate
    model: ${start}
    problems: ${out}/problems
    split: test_targets
    budget: 62
    out: ${out}/before.jsonl
  after:
    <<: *evaluate
    model: ${out}/more/model
    against: ${out}/before.jsonl
    out: ${out}/after.jsonl
