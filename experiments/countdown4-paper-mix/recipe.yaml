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
