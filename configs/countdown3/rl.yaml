# What the RL methods share on three numbers. Each method is a few lines over this, with its own rate.
seed_everything: 0
trainer:
  max_epochs: 40  # rounds
  check_val_every_n_epoch: 8
model:
  class_path: sos_lightning.training.RLModule
  init_args:
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
    policy:
      path: logs/demo/pretrain/model
    optimizer:
      class_path: sos_lightning.training.Muon
      init_args: {lr: 1.0e-3, embedding_lr: 3.0e-4, other_lr: 1.0e-4, momentum: 0.9}
    schedule: {warmup: 0.02, decay: 0.3}
    micro_batch_tokens: 8192
    validation_sampling: {temperature: 0.0, chunk_size: 500}
data:
  class_path: sos_lightning.training.RolloutDataModule
  init_args:
    source: null  # a data set folder or a file of problems; null generates the one below
    generate: {numbers: 3, count: 120000, seed: "${seed_everything}"}
    rollouts: 256
    batch_size: 64
    passes: 1
    evaluation_size: 1000
