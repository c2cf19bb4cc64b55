# Improve the pretrained model with APA, and swap the reference whenever the reward levels off.
base: countdown3/rl
trainer:
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
model:
  init_args:
    loss:
      class_path: sos_lightning.algorithms.APA
      init_args: {lambda_: 0.5}
    advantage:
      class_path: sos_lightning.algorithms.GAE
      init_args: {gamma: 1.0, lam: 1.0}
    value_loss: {weight: 1.0}
    value_head_lr_factor: 20
    optimizer:
      init_args: {lr: 0.001}
