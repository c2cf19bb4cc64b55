# Teach a new 1.3M-parameter model the searches of a teacher that tries every move in turn.
base: long-search/basics
trainer: {max_steps: 9000, check_val_every_n_epoch: 30}
checkpoint: {every_n_rounds: 5}
model:
  init_args:
    task:
      init_args: {budget: 200}
    schedule: {decay: 0.7, floor: 0.0}
data:
  init_args: {source: logs/self-taught/data, batch_size: 32, evaluation_size: 200}
