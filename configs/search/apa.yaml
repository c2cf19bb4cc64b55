# Improve any puzzle's pupil with APA. The `search` recipe sets the costs and the discount.
base: countdown3/step-apa
trainer: {max_epochs: 200, check_val_every_n_epoch: 40}
checkpoint: {monitor: val/accuracy}
model:
  init_args:
    task:
      class_path: sos_lightning.tasks.search.SearchTask
      init_args: {puzzle: maze, suboptimal: null, slip_cost: 0.5}
    policy:
      path: logs/search/pretrain/model
    advantage:
      init_args: {gamma: 0.9}
    optimizer:
      init_args: {lr: 7.0e-4, embedding_lr: 2.0e-4, other_lr: 1.0e-4}
    schedule: {decay: 0.6}
data:
  init_args: {source: logs/search/data, generate: null, rollouts: 128, batch_size: 32, evaluation_size: 500}
