# APA with credit by steps, and unwhitened advantages. The recipes' APA stages build on it.
base: countdown3/rl
trainer:
  check_val_every_n_epoch: 25
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
model:
  init_args:
    loss:
      class_path: sos_lightning.algorithms.APA
      init_args: {lambda_: 0.2}
    credit: step
    advantage:
      class_path: sos_lightning.algorithms.GAE
      init_args: {gamma: 0.95, lam: 0.6}
    whiten: false
    advantage_divisor: 0.2
    value_loss: {weight: 10.0}  # 2 / lambda, as the policy's gradient is
    value_head_lr_factor: 20
    optimizer:
      init_args: {lr: 0.0011, bfloat16: true}
    micro_batch_tokens: 3072
    sampling: {chunk_size: 128}
