# Fine-tune the pretrained model on its own verified searches. `--data.repairs 2` adds guidance.
base: countdown3/rl
trainer: {max_epochs: 24, check_val_every_n_epoch: 6}
model:
  class_path: sos_lightning.training.SupervisedModule
  init_args:
    micro_batch_tokens: 4096
    too_long: cut
    optimizer:
      init_args: {lr: 0.0016}
data:
  class_path: sos_lightning.training.SelfTrainingDataModule
  init_args:
    sampler: null  # the policy itself, so that each round is an iteration
    sampling: {temperature: 0.8}
    repairs: 0
    rollouts: 768
    round_steps: 10
