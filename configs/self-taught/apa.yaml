# Let the blind teacher's pupil find better searches by itself.
base: countdown3/rl
trainer:
  max_epochs: 60
  check_val_every_n_epoch: 25
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {every_n_rounds: 10}
checkpoint: {monitor: val/accuracy}
model:
  init_args:
    task:
      init_args: {dialect: stack, step_cost: 0.0, slip_cost: 0.3}
    policy:
      path: logs/self-taught/pretrain/model
    loss:
      class_path: sos_lightning.algorithms.APA
      init_args: {lambda_: 0.1}
    # Most steps have nothing to do with the outcome. A discount a step puts the credit near the win.
    credit: step
    advantage:
      class_path: sos_lightning.algorithms.GAE
      init_args: {gamma: 0.9, lam: 0.6}
    whiten: false
    advantage_divisor: 0.2
    value_loss: {weight: 20.0}
    value_head_lr_factor: 20
    optimizer:
      init_args: {lr: 1.0e-3, bfloat16: true}
    micro_batch_tokens: 3072
    sampling: {chunk_size: 128}
data:
  init_args:
    generate: {numbers: 4, strategy: blind-pruned, teacher_options: {leave: 0.1}}
    batch_size: 32
