# The published film-review run. Its models and data are on the Hugging Face Hub.
seed_everything: 2023
trainer:
  max_steps: 5000
  check_val_every_n_epoch: 12  # 96 steps: validation runs between rounds, and was published at 100
model:
  class_path: sos_lightning.training.RLModule
  init_args:
    task:
      class_path: sos_lightning.tasks.text.TextTask
      init_args:
        column: text
        first_words: 10
        reward:
          class_path: sos_lightning.tasks.text.ClassifierReward
          init_args: {model: lvwerra/distilbert-imdb, label: POSITIVE, device: cpu}
    policy:
      path: lvwerra/gpt2-imdb
      top_blocks: 1  # the embeddings stay trainable
    reference_device: null
    loss:
      class_path: sos_lightning.algorithms.PPO
      init_args: {clip: 0.2}
    value_loss: {weight: 1.0, clip: 0.2}
    advantage:
      class_path: sos_lightning.algorithms.GAE
      init_args: {gamma: 1.0, lam: 0.95}
    whiten: true
    kl: {coefficient: 0.05, target: null, horizon: 10000}
    scaling: {running: false, clip: 10}
    sampling: {temperature: 1.0, max_new_tokens: 60, chunk_size: 128}
    validation_sampling:
      temperature: ${model.init_args.sampling.temperature}
      max_new_tokens: ${model.init_args.sampling.max_new_tokens}
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {lr: 1.0e-4, betas: [0.9, 0.95], eps: 1.0e-8, weight_decay: 1.0e-6}
    schedule: {decay: 1.0, shape: cosine, floor: 1.0}  # the floor equals the rate, so it is constant
    max_grad_norm: null
data:
  class_path: sos_lightning.training.RolloutDataModule
  init_args:
    source: stanfordnlp/imdb
    rollouts: 128
    batch_size: 64
    passes: 4
    evaluation_size: 256  # our choice
