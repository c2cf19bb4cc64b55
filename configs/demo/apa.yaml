# Improve the demo's pupil with APA.
base: countdown3/step-apa
trainer:
  max_epochs: 60
  check_val_every_n_epoch: 10
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {every_n_rounds: 4}
checkpoint: {monitor: val/accuracy}
model:
  init_args:
    task:
      init_args: {dialect: stack, budget: 30, step_cost: 0.002, slip_cost: 0.3, repeat_cost: 0.02}
    loss:
      init_args: {lambda_: 0.5}
    advantage:
      init_args: {gamma: 1.0, lam: 0.8}
    value_loss: {weight: 4.0}
    optimizer:
      init_args: {bfloat16: false}
data:
  init_args:
    generate: {numbers: 3, count: 90000, seed: "${seed_everything}"}
