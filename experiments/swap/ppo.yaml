base: fixed
model:
  init_args:
    loss: {class_path: sos_lightning.algorithms.PPO}
    value_loss: {weight: 1.0}
