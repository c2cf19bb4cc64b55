# Improve the demo's pupil with APA.
base: countdown3/step-apa
trainer:
  max_epochs: 40
  check_val_every_n_epoch: 8
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {every_n_rounds: 4}
checkpoint: {monitor: val/accuracy}
model:
  init_args:
    task:
      init_args: {budget: 40, step_cost: 0.0, slip_cost: 0.5, repeat_cost: 0.06}
    loss:
      init_args: {lambda_: 0.2}
    advantage:
      init_args: {gamma: 0.95, lam: 0.6}
    value_loss: {weight: 10.0}  # 2 / lambda, as the policy's gradient is
data:
  init_args:
    generate: {numbers: 3, count: 72000, strategy: "mix,mix,blind-pruned", seed: "${seed_everything}"}
