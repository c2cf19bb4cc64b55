# PPO with the credit and the advantages of `step-apa`, and no reference.
base: countdown3/step-apa
trainer: {callbacks: []}
model:
  init_args:
    loss:
      class_path: sos_lightning.algorithms.PPO
      init_args: {clip: 0.2}
    value_loss: {weight: 1.0}
    optimizer:
      init_args: {lr: 0.0011}
