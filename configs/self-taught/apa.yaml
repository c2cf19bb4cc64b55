# Let the blind teacher's pupil find better searches by itself.
base: countdown3/step-apa
trainer: {max_epochs: 200, check_val_every_n_epoch: 50, num_sanity_val_steps: 0}
checkpoint: {monitor: val/accuracy, every_n_rounds: 25}
model:
  init_args:
    task:
      # With no cost for repeats, it comes to try its few favourite moves again and again.
      init_args: {dialect: stack, budget: 80, step_cost: 0.0, slip_cost: 0.3, repeat_cost: 0.04}
    policy:
      path: logs/self-taught/pretrain/model
    loss:
      init_args: {lambda_: 0.1}
    # Most steps have nothing to do with the outcome. A discount a step puts the credit near the win.
    advantage:
      init_args: {gamma: 0.9, lam: 0.6}
    value_loss: {weight: 20.0}  # 2 / lambda, as the policy's gradient is
    schedule: {warmup: 0.01, decay: 0.5, floor: 0.3}
    sampling: {max_new_tokens: 768}
    validation_sampling: {max_new_tokens: 768}
data:
  init_args: {source: logs/self-taught/data, generate: null, rollouts: 512, batch_size: 64, evaluation_size: 500}
