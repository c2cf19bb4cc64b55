# What the benchmark's methods share: the demo's pupil, and a budget so tight that it has to choose well.
seed_everything: 0
trainer:
  max_epochs: 80  # rounds
  check_val_every_n_epoch: 80
checkpoint: {monitor: val/accuracy}
model:
  class_path: sos_lightning.training.RLModule
  init_args:
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
      init_args: {budget: 8, step_cost: 0.0}  # the reward is 1 or 0
    policy:
      path: shipped:benchmark/pupil
    optimizer:
      class_path: sos_lightning.training.Muon
      init_args: {lr: 1.0e-3, embedding_lr: 3.0e-4, other_lr: 1.0e-4, momentum: 0.9}
    # The rate ends at 0, so that a run's last updates add little noise to its result.
    schedule: {warmup: 0.02, decay: 0.8}
    micro_batch_tokens: 3072
    sampling: {max_new_tokens: 64}
    validation_sampling: {temperature: 0.0, max_new_tokens: 64, chunk_size: 500}
data:
  class_path: sos_lightning.training.RolloutDataModule
  init_args:
    source: null  # a data set folder or a file of problems; null generates the one below
    generate: {numbers: 3, count: 48000, seed: 1}
    rollouts: 512
    batch_size: 128  # half this leaves the seeds too far apart
    passes: 1
    evaluation_size: 1000
