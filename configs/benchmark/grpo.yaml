# GRPO: PPO's loss, and a group's mean in place of a critic.
base: benchmark/rl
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
data:
  init_args: {group_size: 8}
