# Improve the pretrained model with advantage-weighted regression.
base: countdown3/rl
model:
  init_args:
    loss:
      class_path: sos_lightning.algorithms.AWR
      init_args: {lambda_: 1.0, max_weight: 20}
    advantage:
      class_path: sos_lightning.algorithms.GAE
      init_args: {gamma: 1.0, lam: 1.0}
    value_loss: {weight: 0.25}
    value_head_lr_factor: 20
    optimizer:
      init_args: {lr: 0.001}
