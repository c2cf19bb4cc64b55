# Let the four-number pupil find better searches by itself.
base: countdown3/step-apa
trainer:
  max_epochs: 200
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {every_n_rounds: 10}  # as the shipped model was trained
checkpoint: {monitor: val/accuracy}
model:
  init_args:
    task:
      # With no cost for repeats, it comes to try its few favourite moves again and again.
      init_args: {dialect: stack, step_cost: 0.0, slip_cost: 0.3, repeat_cost: 0.05}
    policy:
      path: logs/countdown4/pretrain/model
    loss:
      init_args: {lambda_: 0.1}
    # Most steps have nothing to do with the outcome. A discount a step puts the credit near the win.
    advantage:
      init_args: {gamma: 0.9, lam: 0.6}
    value_loss: {weight: 20.0}  # 2 / lambda, as the policy's gradient is
    optimizer:
      init_args: {lr: 1.0e-3}
    schedule: {warmup: 0.005, decay: 0.6}
data:
  init_args:
    generate: {numbers: 4, count: 120000, seed: "${seed_everything}"}
    batch_size: 32
