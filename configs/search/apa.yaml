# Improve any puzzle's pupil with APA. The `search` recipe sets the costs and the discount.
base: countdown3/step-apa
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 40
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {every_n_rounds: 8}
checkpoint: {monitor: val/accuracy}
model:
  init_args:
    task:
      class_path: sos_lightning.tasks.search.SearchTask
      init_args: {puzzle: maze, suboptimal: 1.0, slip_cost: 0.5}
    policy:
      path: logs/search/pretrain/model
    loss:
      init_args: {lambda_: 0.2}
    advantage:
      init_args: {gamma: 0.9, lam: 0.6}
    value_loss: {weight: 10.0}  # 2 / lambda, as the policy's gradient is
    optimizer:
      init_args: {lr: 7.0e-4, embedding_lr: 2.0e-4, other_lr: 1.0e-4}
    schedule: {decay: 0.6}
data:
  init_args: {source: logs/search/data, generate: null, rollouts: 128, batch_size: 32, evaluation_size: 500}
