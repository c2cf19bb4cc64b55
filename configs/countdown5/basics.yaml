# Teach a new 1.3M-parameter model the planned teacher's searches, up to their 512th token.
base: self-taught/pretrain
trainer: {max_steps: 7500, check_val_every_n_epoch: 15}
checkpoint: {every_n_rounds: 5}
model:
  init_args:
    task:
      init_args: {budget: 200, step_cost: 0.0, product_features: true}
    policy:
      context: 512
      config:
        model_type: qwen3
        num_hidden_layers: 6
        hidden_size: 128
        intermediate_size: 384
        num_attention_heads: 4
        num_key_value_heads: 2
        head_dim: 32
        max_position_embeddings: 1664
        rope_parameters: {rope_type: default, rope_theta: 10000}
        tie_word_embeddings: false
    optimizer:
      init_args: {lr: 0.007}
    schedule: {decay: 0.8, floor: 0.3}
data:
  init_args: {source: logs/countdown5/openings, generate: null, batch_size: 60, evaluation_size: 250}
