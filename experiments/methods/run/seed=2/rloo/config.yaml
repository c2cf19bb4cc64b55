seed_everything: 2
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 24
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 4
  num_sanity_val_steps: -1
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: logs/methods/seed=2/rloo
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: sos_lightning.training.RLModule
  init_args:
    loss:
      class_path: sos_lightning.algorithms.PPO
      init_args:
        clip: 0.2
    advantage:
      class_path: sos_lightning.algorithms.RLOO
    whiten: false
    value_loss:
      weight: 1.0
      clip: null
    critic: null
    credit: token
    value_head_lr_factor: 1.0
    kl:
      coefficient: 0.005
      target: 2.0
      horizon: 2000
    scaling:
      running: false
      mean: 0.0
      deviation: 1.0
      clip: null
    sampling:
      temperature: 1.0
      top_k: null
      top_p: null
      max_new_tokens: null
      chunk_size: 256
    reference_device: null
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
      init_args:
        dialect: compact
        budget: 62
        step_cost: null
        target: null
    policy:
      path: logs/methods/seed=2/pretrain/model
      config: null
      tokenizer: null
      initialization: default
      context: null
      attention: null
      dtype: float32
      gradient_checkpointing: false
      top_blocks: null
      freeze_embeddings: false
      lora: null
      trust_remote_code: false
    optimizer:
      class_path: sos_lightning.training.Muon
      init_args:
        lr: 0.001
        embedding_lr: 0.0003
        other_lr: 0.0001
        momentum: 0.9
        betas:
        - 0.9
        - 0.999
        weight_decay: 0.01
    schedule:
      warmup: 0.02
      decay: 0.3
      shape: linear
      floor: 0.0
    max_grad_norm: 1.0
    micro_batch_tokens: 8192
    validation_sampling:
      temperature: 0.0
      top_k: null
      top_p: null
      max_new_tokens: null
      chunk_size: 500
data:
  class_path: sos_lightning.training.RolloutDataModule
  init_args:
    rollouts: 256
    batch_size: 64
    passes: 1
    group_size: 4
    source: logs/methods/seed=2/data
    generate:
      numbers: 3
      count: 120000
      seed: 2
    evaluation_size: 500
checkpoint:
  monitor: val/reward
  mode: max
  every_n_rounds: null
ckpt_path: null
