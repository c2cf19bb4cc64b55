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
  max_epochs: null
  min_epochs: null
  max_steps: 2800
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 7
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
  default_root_dir: logs/methods/seed=2/optimal
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: sos_lightning.training.SupervisedModule
  init_args:
    optimizer:
      class_path: sos_lightning.training.Muon
      init_args:
        lr: 0.012
        embedding_lr: 0.005
        other_lr: 0.003
        momentum: 0.95
        betas:
        - 0.9
        - 0.999
        weight_decay: 0.05
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
      init_args:
        dialect: compact
        budget: 62
        step_cost: null
        target: null
    policy:
      path: null
      config:
        model_type: qwen3
        num_hidden_layers: 4
        hidden_size: 128
        intermediate_size: 192
        num_attention_heads: 4
        num_key_value_heads: 2
        head_dim: 32
        max_position_embeddings: 192
        rope_parameters:
          rope_type: default
          rope_theta: 100
        tie_word_embeddings: false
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
    schedule:
      warmup: 0.01
      decay: 0.8
      shape: linear
      floor: 0.0
    max_grad_norm: 0.3
    micro_batch_tokens: 4096
    validation_sampling:
      temperature: 0.0
      top_k: null
      top_p: null
      max_new_tokens: null
      chunk_size: 256
data:
  class_path: sos_lightning.training.DemonstrationDataModule
  init_args:
    batch_size: 112
    round_steps: 50
    source: logs/methods/seed=2/optimal_data
    generate:
      numbers: 3
      count: 120000
      seed: 2
    evaluation_size: 256
checkpoint:
  monitor: val/reward
  mode: max
  every_n_rounds: null
ckpt_path: null
