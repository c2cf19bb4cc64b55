# Improve the four-number model with APA, and swap the reference whenever validation levels off.
seed_everything: 0
trainer:
  max_epochs: 40  # rounds
  check_val_every_n_epoch: 8
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {monitor: val/reward, patience: 1, min_delta: 0.005}
model:
  class_path: sos_lightning.training.RLModule
  init_args:
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
      init_args: {dialect: compact, budget: 62, step_cost: 0.004}
    policy:
      path: logs/countdown4/pretrain/model
    loss:
      class_path: sos_lightning.algorithms.APA
      init_args: {lambda_: 0.5}
    advantage:
      class_path: sos_lightning.algorithms.GAE
      init_args: {gamma: 1.0, lam: 1.0}
    value_loss: {weight: 1.0}
    value_head_lr_factor: 20
    optimizer:
      class_path: sos_lightning.training.Muon
      init_args: {lr: 3.0e-4, embedding_lr: 1.0e-4, other_lr: 5.0e-5, momentum: 0.9}
    schedule: {warmup: 0.02, decay: 0.3}
    micro_batch_tokens: 2048
    validation_sampling: {temperature: 0.0, chunk_size: 500}
data:
  class_path: sos_lightning.training.RolloutDataModule
  init_args:
    source: null  # a data set folder or a file of problems; null generates the one below
    generate: {numbers: 4, count: 120000, strategy: ordered, seed: "${seed_everything}"}
    rollouts: 128
    batch_size: 64
    passes: 1
    evaluation_size: 500
