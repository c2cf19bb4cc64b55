# APA with step-level credit.
base: benchmark/rl
trainer:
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
