# Go on with longer stretches that seldom jump, while the rates fall to nothing.
base: long-search/basics
trainer: {max_steps: 1400, check_val_every_n_epoch: 7}
model:
  init_args:
    task:
      init_args: {budget: 3000, max_windows: 3}
    policy: {config: null, path: logs/long-search/basics/model}
    optimizer:
      init_args: {lr: 0.0018, embedding_lr: 0.0012, other_lr: 0.0006}
    schedule: {warmup: 0.02, decay: 0.95, floor: 0.0}
data:
  init_args: {source: logs/long-search/searches, batch_size: 16}
