# Go on with stretches that seldom jump and often win, while the rates fall to nothing.
base: long-search/basics
trainer: {max_steps: 8500, check_val_every_n_epoch: 17}
model:
  init_args:
    task:
      init_args: {budget: 3000, max_windows: 3}
    policy: {config: null, path: logs/long-search/basics/model}
    optimizer:
      init_args: {lr: 0.0025, embedding_lr: 0.0016, other_lr: 0.0008}
    schedule: {warmup: 0.01, decay: 0.9, floor: 0.0}
data:
  init_args: {source: logs/long-search/searches, batch_size: 28}
