base: ppo
model:
  init_args:
    advantage: {class_path: sos_lightning.algorithms.GRPO}
    advantage_divisor: 1.0
    critic: null
data:
  init_args: {group_size: 4}
