# What APA's configs for long searches share: credit by steps, unwhitened, and a swap on a schedule.
base: countdown3/rl
trainer:
  check_val_every_n_epoch: 25
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {every_n_rounds: 10}
model:
  init_args:
    loss: {class_path: sos_lightning.algorithms.APA}
    credit: step
    advantage: {class_path: sos_lightning.algorithms.GAE}
    whiten: false
    advantage_divisor: 0.2
    value_head_lr_factor: 20
    optimizer:
      init_args: {bfloat16: true}
    micro_batch_tokens: 3072
    sampling: {chunk_size: 128}
