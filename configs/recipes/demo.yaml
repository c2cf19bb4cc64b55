# Teach a model to search on three-number Countdown, then improve it with APA.
seed: 0
stages:
  data:
    command: generate
    numbers: 3
    count: 120000
    dialect: compact
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: countdown3/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
  before:
    command: evaluate
    model: ${out}/pretrain/model
    problems: ${out}/data
    out: ${out}/before.jsonl
  apa:
    command: fit
    config: countdown3/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
    trainer.max_epochs: 80
  after:
    command: evaluate
    model: ${out}/apa/model
    problems: ${out}/data
    against: ${out}/before.jsonl
    out: ${out}/after.jsonl
