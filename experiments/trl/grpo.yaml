# GRPO as TRL's defaults have it. `theirs.py` reads its settings from this config, once resolved.
base: benchmark/grpo
trainer: {max_epochs: 100, check_val_every_n_epoch: 100}
model:
  init_args:
    policy: {execution: float32}
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {lr: 3.0e-4, betas: [0.9, 0.999], eps: 1.0e-8, weight_decay: 0.0, fused: true}
    schedule: {warmup: 0.0, decay: 1.0}
    max_grad_norm: 1.0
data:
  init_args: {rollouts: 128, batch_size: 128}
