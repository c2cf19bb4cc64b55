# Teach distilgpt2 to finish a sentence of a film review, for better or worse, and then stop.
seed_everything: 0
trainer:
  max_epochs: 4  # rounds
checkpoint: {monitor: val/loss}
model:
  class_path: sos_lightning.training.SupervisedModule
  init_args:
    task:
      class_path: sos_lightning.tasks.text.TextTask
      # Every stage splits by the same fractions, so none trains on another's held-out prompt.
      init_args: {validation_fraction: 0.1, test_fraction: 0.25}
    policy:
      path: distilbert/distilgpt2
      freeze_embeddings: true
    dropout: false
    validation_sampling: {temperature: 1.0, max_new_tokens: 24}
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {lr: 1.0e-4, betas: [0.9, 0.95], weight_decay: 0.0, fused: true}
    schedule: {warmup: 0.1, decay: 0.5}
data:
  class_path: sos_lightning.training.DemonstrationDataModule
  init_args:
    source: shipped:rlhf/reviews.tsv  # model-written
    batch_size: 16
    round_steps: 5
