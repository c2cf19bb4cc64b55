# Let the blind teacher's pupil learn which steps to leave out of its first lap.
base: long-search/apa
trainer: {max_epochs: 110}
model:
  init_args:
    task:
      init_args: {budget: 62, max_windows: null, dead_end_cost: 0.01}
    policy:
      path: logs/self-taught/settle/model
    loss:
      init_args: {lambda_: 0.015}
    advantage:
      init_args: {gamma: 0.98, lam: 0.7}
    value_loss: {weight: 133.0}  # 2 / lambda, as the policy's gradient is
    rehearsal:
      source: logs/self-taught/laps
      weight: 300.0
      rows: 8
      first_window: true
      # The first lap's lines on three and two numbers, and the word that ends a run of them.
      exempt: '((@3 #[0-2]|@2 #0) [^@]*)+\S*'
    optimizer:
      init_args: {lr: 2.0e-4, embedding_lr: 7.0e-5}
    sampling: {chunk_size: 256}
data:
  init_args: {source: logs/self-taught/practice, rollouts: 256, batch_size: 16, evaluation_size: 500}
