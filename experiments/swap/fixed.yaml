# APA with one reference, on searches of 12 steps. The rate stays level, so a plateau is the method's.
base: self-taught/apa
trainer: {max_epochs: 160, check_val_every_n_epoch: 8, callbacks: []}
model:
  init_args:
    task:
      init_args: {budget: 12}
    policy: {path: experiments/self-taught/pretrained, context: 104}
    schedule: {decay: 0.0}
