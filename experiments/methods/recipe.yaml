# One pretrained model, improved by each method for a like time, and the optimal-path baseline.
# Each stage's length is set so that it takes about as long as the others on one core.
seed: 0
stages:
  data: &data
    command: generate
    numbers: 3
    count: 120000
    dialect: compact
    seed: ${seed}
    out: ${out}/data
  pretrain: &pretrain
    command: fit
    config: countdown3/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
  pretrain_test: &test
    command: evaluate
    model: ${out}/pretrain/model
    problems: ${out}/data
    out: ${out}/pretrain.jsonl

  apa: &improve
    command: fit
    config: countdown3/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    data.evaluation_size: 500
    model.policy.path: ${out}/pretrain/model
    trainer.max_epochs: 24
    trainer.check_val_every_n_epoch: 4
  apa_test: {<<: *test, model: "${out}/apa/model", out: "${out}/apa.jsonl"}
  apa_fixed: {<<: *improve, trainer.callbacks: []}
  apa_fixed_test: {<<: *test, model: "${out}/apa_fixed/model", out: "${out}/apa_fixed.jsonl"}
  apa_step: {<<: *improve, model.credit: step}
  apa_step_test: {<<: *test, model: "${out}/apa_step/model", out: "${out}/apa_step.jsonl"}
  ppo: {<<: *improve, config: countdown3/ppo}
  ppo_test: {<<: *test, model: "${out}/ppo/model", out: "${out}/ppo.jsonl"}
  awr: {<<: *improve, config: countdown3/awr}
  awr_test: {<<: *test, model: "${out}/awr/model", out: "${out}/awr.jsonl"}
  grpo: {<<: *improve, config: countdown3/grpo}
  grpo_test: {<<: *test, model: "${out}/grpo/model", out: "${out}/grpo.jsonl"}
  rloo: {<<: *improve, config: countdown3/rloo}
  rloo_test: {<<: *test, model: "${out}/rloo/model", out: "${out}/rloo.jsonl"}

  star: &self_train
    <<: *improve
    config: countdown3/star
    trainer.max_epochs: 12  # each is an iteration
    trainer.check_val_every_n_epoch: 2
  star_test: {<<: *test, model: "${out}/star/model", out: "${out}/star.jsonl"}
  guided: {<<: *self_train, data.repairs: 2, trainer.max_epochs: 10}
  guided_test: {<<: *test, model: "${out}/guided/model", out: "${out}/guided.jsonl"}

  more_data: {<<: *data, count: 18000, seed: "1${seed}", out: "${out}/more_data"}
  more:
    <<: *self_train
    config: countdown3/pretrain
    data.source: ${out}/more_data
    data.round_steps: 35
    model.policy.config: null
    # The first run decayed its rates to zero, so these start again at a quarter of them.
    model.optimizer.lr: 0.003
    model.optimizer.embedding_lr: 0.00125
    model.optimizer.other_lr: 0.00075
    model.schedule.warmup: 0.05
    trainer.max_steps: 420
  more_test: {<<: *test, model: "${out}/more/model", out: "${out}/more.jsonl"}

  optimal_data: {<<: *data, strategy: optimal, out: "${out}/optimal_data"}
  # As many steps as `pretrain`. Its traces are short, so more of them fit into a step's time.
  optimal: {<<: *pretrain, data.source: "${out}/optimal_data", data.batch_size: 112}
  optimal_test: {<<: *test, model: "${out}/optimal/model", out: "${out}/optimal.jsonl"}
