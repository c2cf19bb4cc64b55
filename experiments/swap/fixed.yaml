# APA with one reference, on searches of 12 steps. The rate stays level, so a plateau is the method's.
base: self-taught/apa
trainer: {max_epochs: 96, check_val_every_n_epoch: 4, callbacks: []}
model:
  init_args:
    task:
      init_args: {budget: 12}
    policy: {path: experiments/self-taught/pretrained, context: 104}
    schedule: {warmup: 0.0, decay: 0.0}
