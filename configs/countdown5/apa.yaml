# A little APA, which also trains the critic that best-of-n needs.
base: self-taught/careful
trainer: {max_epochs: 40, check_val_every_n_epoch: 20}
model:
  init_args:
    task:
      # A plan that is fitted for the most problems may pass through a state twice.
      init_args: {budget: 200, repeat_cost: 0.0, slip_cost: 0.3}
    policy:
      path: logs/countdown5/whole/model
    optimizer:
      init_args: {lr: 1.0e-4, embedding_lr: 3.0e-5, other_lr: 5.0e-5}
    micro_batch_tokens: 3328
data:
  init_args: {source: logs/countdown5/searches, generate: null, evaluation_size: 250}
