# Every stage of the demo in under a minute. It checks an install; the model learns next to nothing.
seed: 0
stages:
  data:
    command: generate
    numbers: 3
    count: 2000
    dialect: compact
    held-out-count: 32
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: countdown3/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
    data.batch_size: 16
    data.round_steps: 10
    model.policy.context: 64
    trainer.max_steps: 40
    trainer.check_val_every_n_epoch: 1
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
    data.rollouts: 16
    data.batch_size: 8
    model.policy.path: ${out}/pretrain/model
    trainer.max_epochs: 6
    trainer.check_val_every_n_epoch: 1
  after:
    command: evaluate
    model: ${out}/apa/model
    problems: ${out}/data
    against: ${out}/before.jsonl
    out: ${out}/after.jsonl
