seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks:
  - class_path: sos_lightning.training.ReferenceSwap
    init_args:
      monitor: val/reward
      mode: max
      patience: 1
      min_delta: 0.005
  fast_dev_run: false
  max_epochs: 40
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
  default_root_dir: logs/countdown4/apa
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: sos_lightning.training.RLModule
  init_args:
    loss:
      class_path: sos_lightning.algorithms.APA
      init_args:
        lambda_: 0.5
    advantage:
      class_path: sos_lightning.algorithms.GAE
      init_args:
        gamma: 1.0
        lam: 1.0
    whiten: true
    value_loss:
      weight: 1.0
      clip: null
    critic: head
    credit: token
    value_head_lr_factor: 20.0
    kl:
      coefficient: 0.0
      target: null
      horizon: 10000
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
        step_cost: 0.004
        target: null
        divisor_features: false
    policy:
      path: logs/countdown4/pretrain/model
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
        lr: 0.0003
        embedding_lr: 0.0001
        other_lr: 5.0e-05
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
    micro_batch_tokens: 2048
    validation_sampling:
      temperature: 0.0
      top_k: null
      top_p: null
      max_new_tokens: null
      chunk_size: 500
data:
  class_path: sos_lightning.training.RolloutDataModule
  init_args:
    rollouts: 128
    batch_size: 64
    passes: 1
    group_size: 1
    source: logs/countdown4/data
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
