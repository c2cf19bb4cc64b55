# Teach a new 1.3M-parameter model short stretches of the systematic search, from all its levels.
seed_everything: 0
trainer: {max_steps: 10000, check_val_every_n_epoch: 10}  # an epoch is a round
checkpoint: {monitor: val/loss, every_n_rounds: 2}
model:
  class_path: sos_lightning.training.SupervisedModule
  init_args:
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
      init_args:
        dialect: pairs
        window: 256
        budget: 40
        step_cost: 0.0
        divisor_features: true
        product_features: true
    policy:
      initialization: features
      config:
        model_type: qwen3
        num_hidden_layers: 6
        hidden_size: 128
        intermediate_size: 384
        num_attention_heads: 4
        num_key_value_heads: 2
        head_dim: 32
        max_position_embeddings: 256
        rope_parameters: {rope_type: default, rope_theta: 1000}
        tie_word_embeddings: false
    optimizer:
      class_path: sos_lightning.training.Muon
      init_args: {lr: 0.006, embedding_lr: 0.004, other_lr: 0.002, weight_decay: 0.03, bfloat16: true}
    schedule: {warmup: 0.004, decay: 0.6, floor: 0.3}
    max_grad_norm: 0.3
    micro_batch_tokens: 2560
data:
  class_path: sos_lightning.training.DemonstrationDataModule
  init_args: {source: logs/long-search/stretches, batch_size: 24, round_steps: 100, evaluation_size: 100}
