# PPO with the same credit and advantages as `benchmark/apa`, and no reference.
base: benchmark/rl
model:
  init_args:
    loss:
      class_path: sos_lightning.algorithms.PPO
      init_args: {clip: 0.2}
    credit: step
    advantage:
      class_path: sos_lightning.algorithms.GAE
      init_args: {gamma: 0.95, lam: 0.6}
    whiten: false
    advantage_divisor: 0.2
    value_head_lr_factor: 20
