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
  max_epochs: 16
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
  default_root_dir: logs/reviews/rl
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: sos_lightning.training.RLModule
  init_args:
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 0.0002
        betas:
        - 0.9
        - 0.95
        eps: 1.0e-08
        weight_decay: 0.0
        amsgrad: false
        maximize: false
        foreach: null
        capturable: false
        differentiable: false
        fused: true
    loss:
      class_path: sos_lightning.algorithms.PPO
      init_args:
        clip: 0.2
    advantage:
      class_path: sos_lightning.algorithms.GAE
      init_args:
        gamma: 1.0
        lam: 1.0
    whiten: true
    value_loss:
      weight: 0.1
      clip: 0.2
    critic: head
    credit: token
    value_head_lr_factor: 3.0
    kl:
      coefficient: 0.02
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
      max_new_tokens: 24
      chunk_size: 256
    reference_device: null
    task:
      class_path: sos_lightning.tasks.text.TextTask
      init_args:
        reward:
          class_path: sos_lightning.tasks.text.ClassifierReward
          init_args:
            model: distilbert/distilbert-base-uncased-finetuned-sst-2-english
            label: POSITIVE
            output: probability
            text: joined
            device: cpu
            dtype: float32
            batch_size: 32
            max_tokens: null
            trust_remote_code: false
        column: null
        response_column: null
        subset: null
        encoding: null
        first_words: 10
        max_prompt_tokens: null
        chat_template: false
        validation_fraction: 0.1
        test_fraction: 0.25
        stop_strings: []
        missing_end_penalty: 0.0
    policy:
      path: distilbert/distilgpt2
      config: null
      tokenizer: null
      initialization: default
      context: null
      attention: null
      dtype: float32
      gradient_checkpointing: false
      top_blocks: 2
      freeze_embeddings: true
      lora: null
      trust_remote_code: false
    schedule:
      warmup: 0.05
      decay: 0.3
      shape: linear
      floor: 0.0
    max_grad_norm: 1.0
    micro_batch_tokens: 4096
    validation_sampling:
      temperature: 1.0
      top_k: null
      top_p: null
      max_new_tokens: 24
      chunk_size: 256
data:
  class_path: sos_lightning.training.RolloutDataModule
  init_args:
    rollouts: 64
    batch_size: 32
    passes: 1
    group_size: 1
    source: ../shared/public/reviews-train.tsv
    generate: null
    evaluation_size: 128
checkpoint:
  monitor: val/reward
  mode: max
  every_n_rounds: null
ckpt_path: null
