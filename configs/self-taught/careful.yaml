# APA's last rounds, with the whole budget, a longer view and falling rates.
base: self-taught/apa
trainer: {max_epochs: 50, check_val_every_n_epoch: 25}
model:
  init_args:
    task:
      init_args: {budget: 200, repeat_cost: 0.025}
    policy:
      path: logs/self-taught/apa/model
    advantage:
      init_args: {gamma: 0.95}
    optimizer:
      init_args: {lr: 4.0e-4, embedding_lr: 1.2e-4, other_lr: 5.0e-5}
    schedule: {decay: 0.7, floor: 0.0}
    sampling: {max_new_tokens: null}
    validation_sampling: {max_new_tokens: null}
