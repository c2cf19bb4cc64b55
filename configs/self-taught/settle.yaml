# Teach the pupil to try every first move with a small result, so that RL prunes only below them.
base: self-taught/pretrain
trainer: {max_steps: 200}
model:
  init_args:
    policy: {config: null, path: logs/self-taught/pretrain/model}
    optimizer:
      init_args: {lr: 6.0e-4, embedding_lr: 2.0e-4, other_lr: 1.0e-4}
    schedule: {warmup: 0.05}
data:
  init_args: {source: logs/self-taught/thorough, batch_size: 24, evaluation_size: 50}
