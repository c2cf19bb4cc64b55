# A Bradley-Terry reward model, from the supervised model and pairs of its own responses.
seed_everything: 0
trainer:
  max_epochs: 6  # rounds
checkpoint: {monitor: val/loss}
model:
  class_path: sos_lightning.training.RewardModule
  init_args:
    task:
      class_path: sos_lightning.tasks.text.TextTask
      init_args: {validation_fraction: 0.1, test_fraction: 0.25}
    policy:
      path: logs/rlhf/sft/model
      freeze_embeddings: true
    head_lr_factor: 10
    centering: 0.01
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {lr: 1.0e-4, betas: [0.9, 0.95], weight_decay: 0.0, fused: true}
    schedule: {warmup: 0.1, decay: 0.5}
data:
  class_path: sos_lightning.training.PreferenceDataModule
  init_args:
    source: logs/rlhf/pairs.jsonl
    batch_size: 16
    round_steps: 20
