# Improve the pretrained model with GRPO: PPO's loss, and a group's mean in place of a critic.
base: countdown3/rl
model:
  init_args:
    loss:
      class_path: sos_lightning.algorithms.PPO
      init_args: {clip: 0.2}
    advantage:
      class_path: sos_lightning.algorithms.GRPO
      init_args: {normalize: true}
    critic: null
    whiten: false
    kl: {coefficient: 0.005, target: 2.0, horizon: 2000}
    optimizer:
      init_args: {lr: 0.0008}
data:
  init_args: {group_size: 4}
