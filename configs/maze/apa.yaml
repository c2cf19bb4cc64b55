# Improve the maze model with APA: a shortest path, in as few explored steps as it can.
base: countdown3/step-apa
trainer:
  max_epochs: 200
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {every_n_rounds: 10}  # as the shipped model was trained
model:
  init_args:
    task:
      class_path: sos_lightning.tasks.search.SearchTask
      init_args: {puzzle: maze, dialect: null, step_cost: 0.015, slip_cost: 0.2}
    policy:
      path: logs/maze/pretrain/model
    loss:
      init_args: {lambda_: 0.5}
    advantage:
      init_args: {gamma: 1.0, lam: 0.8}
    value_loss: {weight: 2.0}
    optimizer:
      init_args: {lr: 3.0e-4, embedding_lr: 1.0e-4, other_lr: 1.0e-4}
    schedule: {decay: 0.6}
data:
  init_args:
    generate: {count: 560000, teacher_options: {drop: 0.6}, seed: "${seed_everything}"}
    batch_size: 128
