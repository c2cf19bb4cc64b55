# Improve the pretrained model with PPO, under a KL penalty that adapts to its target.
base: countdown3/rl
model:
  init_args:
    loss:
      class_path: sos_lightning.algorithms.PPO
      init_args: {clip: 0.2}
    advantage:
      class_path: sos_lightning.algorithms.GAE
      init_args: {gamma: 1.0, lam: 1.0}
    value_loss: {weight: 0.25, clip: 0.2}
    value_head_lr_factor: 20
    kl: {coefficient: 0.005, target: 2.0, horizon: 2000}
    optimizer:
      init_args: {lr: 0.0011}
