# Go on with whole searches, in a context that holds 200 steps.
base: countdown5/basics
trainer: {max_steps: 2400, check_val_every_n_epoch: 12}
model:
  init_args:
    policy: {config: null, path: logs/countdown5/basics/model, context: 1664}
    optimizer:
      init_args: {lr: 0.0021, embedding_lr: 0.0012, other_lr: 0.0006}  # where `basics` ends
    schedule: {warmup: 0.02, decay: 0.98, floor: 0.0}
    micro_batch_tokens: 3328
data:
  init_args: {source: logs/countdown5/searches, batch_size: 48}
