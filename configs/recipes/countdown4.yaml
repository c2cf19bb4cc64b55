# Four-number Countdown on a CPU: imitate the ordered teacher, then improve with APA.
seed: 0
stages:
  data:
    command: generate
    numbers: 4
    count: 180000
    dialect: compact
    held-out-count: 2000
    strategy: ordered
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: countdown4/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
    data.evaluation_size: 500
    model.task.init_args.divisor_features: true
    model.policy.config.max_position_embeddings: 704
    trainer.max_steps: 7500
    trainer.check_val_every_n_epoch: 50
  apa:
    command: fit
    config: countdown4/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
  before:
    command: evaluate
    model: ${out}/pretrain/model
    problems: ${out}/data
    out: ${out}/before.jsonl
  after:
    command: evaluate
    model: ${out}/apa/model
    problems: ${out}/data
    against: ${out}/before.jsonl
    out: ${out}/after.jsonl
  before_targets:
    command: evaluate
    model: ${out}/pretrain/model
    problems: ${out}/data
    split: test_targets
    out: ${out}/before_targets.jsonl
  after_targets:
    command: evaluate
    model: ${out}/apa/model
    problems: ${out}/data
    split: test_targets
    against: ${out}/before_targets.jsonl
    out: ${out}/after_targets.jsonl
