# Four-number Countdown on a CPU with the paper's own teachers: pretraining, then APA.
seed: 0
stages:
  data:
    command: generate
    numbers: 4
    count: 100000
    held-out-count: 2000
    seed: ${seed}
    out: ${out}/data
  # The mix's traces are long, and most of a long one is routine. Their openings teach the
  # arithmetic and the ranking of moves from more problems a minute, so they come first.
  openings:
    command: fit
    config: countdown4/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.context: 160
    model.schedule.decay: 0.0
    trainer.max_steps: 4200
  pretrain:
    command: fit
    config: countdown4/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.config: null
    model.policy.path: ${out}/openings/model
    model.policy.context: 576
    model.optimizer.lr: 0.006
    model.optimizer.embedding_lr: 0.003
    model.optimizer.other_lr: 0.0015
    model.schedule.warmup: 0.01
    model.schedule.decay: 0.99
    data.batch_size: 10
    trainer.max_steps: 2600
    trainer.check_val_every_n_epoch: 13
  # Most successes come early in a search, so APA too starts on openings.
  apa_openings: &apa
    command: fit
    config: countdown4/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    data.batch_size: 32
    data.evaluation_size: 400
    model.policy.path: ${out}/pretrain/model
    model.policy.context: 200
    model.credit: step
    model.advantage.lam: 0.9
    model.sampling.temperature: 0.8
    model.optimizer.lr: 0.001
    model.optimizer.embedding_lr: 0.0003
    model.optimizer.other_lr: 0.0001
    model.schedule.decay: 0.0
    trainer.max_epochs: 144
  apa:
    <<: *apa
    model.policy.path: ${out}/apa_openings/model
    model.policy.context: 576
    model.sampling.temperature: 1.0
    model.schedule.decay: 0.6
    trainer.max_epochs: 32
  before: &evaluate
    command: evaluate
    model: ${out}/pretrain/model
    problems: ${out}/data
    out: ${out}/before.jsonl
  after:
    <<: *evaluate
    model: ${out}/apa/model
    against: ${out}/before.jsonl
    out: ${out}/after.jsonl
  before_targets:
    <<: *evaluate
    split: test_targets
    out: ${out}/before_targets.jsonl
  after_targets:
    <<: *evaluate
    model: ${out}/apa/model
    split: test_targets
    against: ${out}/before_targets.jsonl
    out: ${out}/after_targets.jsonl
