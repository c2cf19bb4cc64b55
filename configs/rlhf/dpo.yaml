# DPO on the same pairs, in place of the reward model and PPO.
seed_everything: 0
trainer:
  max_epochs: 4  # rounds
checkpoint: {monitor: val/loss}
model:
  class_path: sos_lightning.training.DPOModule
  init_args:
    task:
      class_path: sos_lightning.tasks.text.TextTask
      init_args: {validation_fraction: 0.1, test_fraction: 0.25}
    policy:
      path: logs/rlhf/sft/model
      top_blocks: 2
      freeze_embeddings: true
    beta: 0.2
    validation_sampling: {temperature: 1.0, max_new_tokens: 24}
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
