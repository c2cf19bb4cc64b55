# Improve the demo's pupil with APA.
base: countdown3/step-apa
trainer: {max_epochs: 40, check_val_every_n_epoch: 8}
checkpoint: {monitor: val/accuracy}
model:
  init_args:
    task:
      init_args: {budget: 40, step_cost: 0.0, slip_cost: 0.5, repeat_cost: 0.06}
data:
  init_args:
    generate: {numbers: 3, count: 72000, strategy: "mix,mix,blind-pruned", seed: "${seed_everything}"}
