# Let the pupil find out which steps are worth taking. The discount is all that a step costs.
base: countdown3/step-apa
trainer: {max_epochs: 120, num_sanity_val_steps: 0, check_val_every_n_epoch: 1000}
checkpoint: {every_n_rounds: 10}
model:
  init_args:
    task:
      # With fewer windows it never comes to the end of a level, and forgets how to go back up.
      init_args: {dialect: pairs, budget: 3000, max_windows: 5, step_cost: 0.0, slip_cost: 0.5}
    policy:
      path: logs/long-search/polish/model
    loss:
      init_args: {lambda_: 0.1}
    # The critic sees at once whether a step has come near the target, long before a win says so.
    advantage:
      init_args: {gamma: 0.93, lam: 0.4}
    value_loss: {weight: 20.0}  # 2 / lambda, as the policy's gradient is
    optimizer:
      init_args: {lr: 5.0e-4, embedding_lr: 1.0e-4, other_lr: 1.0e-4}
    schedule: {warmup: 0.02, decay: 0.5}
data:
  init_args: {source: logs/long-search/practice, generate: null, rollouts: 384, batch_size: 48, evaluation_size: 100}
