seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: null
  min_epochs: null
  max_steps: 800
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 8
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
  default_root_dir: logs/countdown4-control/more
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: sos_lightning.training.SupervisedModule
  init_args:
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
      init_args:
        dialect: compact
        budget: 62
        step_cost: 0.004
        target: null
        divisor_features: false
    policy:
      path: logs/countdown4/pretrain/model
      config: null
      tokenizer: null
      initialization: features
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
        embedding_lr: 0.00044
        other_lr: 0.00022
        momentum: 0.95
        betas:
        - 0.9
        - 0.999
        weight_decay: 0.03
    schedule:
      warmup: 0.05
      decay: 0.95
      shape: linear
      floor: 0.0
    max_grad_norm: 0.3
    micro_batch_tokens: 1536
    validation_sampling:
      temperature: 0.0
      top_k: null
      top_p: null
      max_new_tokens: null
      chunk_size: 256
data:
  class_path: sos_lightning.training.DemonstrationDataModule
  init_args:
    batch_size: 24
    round_steps: 50
    source: logs/countdown4-control/data
    generate:
      numbers: 4
      count: 120000
      strategy: ordered
      seed: 0
    evaluation_size: 500
checkpoint:
  monitor: val/reward
  mode: max
  every_n_rounds: null
ckpt_path: null
