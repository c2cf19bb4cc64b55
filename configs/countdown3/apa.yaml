# Improve the pretrained model with APA, and swap the reference whenever validation levels off.
seed_everything: 0
trainer:
  max_epochs: 100  # rounds
  check_val_every_n_epoch: 5
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {monitor: val/reward, patience: 1, min_delta: 0.005}
model:
  class_path: sos_lightning.training.RLModule
  init_args:
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
      init_args: {dialect: compact}
    policy:
      path: logs/demo/pretrain/model
    loss:
      class_path: sos_lightning.algorithms.APA
      init_args: {lambda_: 1.0}
    advantage:
      class_path: sos_lightning.algorithms.GAE
      init_args: {gamma: 1.0, lam: 1.0}
    value_loss: {weight: 1.0}
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {lr: 1.0e-4, betas: [0.9, 0.95], weight_decay: 0.0, fused: true}
    schedule: {warmup: 0.02, decay: 0.3}
data:
  class_path: sos_lightning.training.RolloutDataModule
  init_args:
    source: null
    generate: {numbers: 3, count: 200000, seed: "${seed_everything}"}
    rollouts: 256
    batch_size: 64
    passes: 1
    evaluation_size: 512
