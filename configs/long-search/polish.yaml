# Go on with longer stretches, of which many win by way of a large result.
base: long-search/settle
trainer: {max_steps: 4400, check_val_every_n_epoch: 1000}
model:
  init_args:
    policy: {path: logs/long-search/settle/model}
data:
  init_args: {source: logs/long-search/rare, batch_size: 20}
