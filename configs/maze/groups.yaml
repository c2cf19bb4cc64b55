# Improve the maze model further, in groups on one maze. Only a shortest path scores.
base: countdown3/dapo
trainer: {max_epochs: 400, check_val_every_n_epoch: 50}
model:
  init_args:
    task:
      class_path: sos_lightning.tasks.search.SearchTask
      init_args: {puzzle: maze, dialect: null, step_cost: 0.02, suboptimal: 0.0}
    policy:
      path: logs/maze/apa/model
    advantage:
      init_args: {normalize: false}  # or one step saved would count as much as a shortest path
    optimizer:
      init_args: {lr: 4.0e-4, embedding_lr: 1.0e-4, other_lr: 1.0e-4}
    schedule: {decay: 0.7}
    micro_batch_tokens: 3072
data:
  init_args:
    generate: {strategy: optimal, count: 150000, seed: 10}  # no trace is read
    rollouts: 512
    batch_size: 128
    group_size: 8
    dynamic_sampling: 2
