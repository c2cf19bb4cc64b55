# `countdown3/apa` on one pupil, with the rule that it ships or with a swap `every` so many rounds.
seed: 0
every: null
stages:
  data:
    command: generate
    numbers: 3
    count: 120000
    dialect: compact
    seed: 0
    out: ${out}/data
  pretrain:
    command: fit
    config: countdown3/pretrain
    data.source: ${out}/data
  train:
    command: fit
    config: countdown3/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
    trainer.max_epochs: 80
    trainer.callbacks.every_n_rounds: ${every}
  test:
    command: evaluate
    model: ${out}/train/model
    problems: ${out}/data
    out: ${out}/test.jsonl
