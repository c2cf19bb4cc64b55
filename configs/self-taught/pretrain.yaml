# Teach a new 1.3M-parameter model the searches of a teacher that tries moves in random order.
base: long-search/basics
trainer: {max_steps: 8000, check_val_every_n_epoch: 1000}
checkpoint: {every_n_rounds: 10}
model:
  init_args:
    task:
      init_args: {dialect: stack, window: null, budget: 200}
    policy:
      config:
        model_type: qwen3
        num_hidden_layers: 6
        hidden_size: 128
        intermediate_size: 384
        num_attention_heads: 4
        num_key_value_heads: 2
        head_dim: 32
        max_position_embeddings: 2048
        rope_parameters: {rope_type: default, rope_theta: 10000}
        tie_word_embeddings: false
    optimizer:
      init_args: {lr: 0.008}
    schedule: {warmup: 0.005, decay: 0.7, floor: 0.0}
    too_long: cut
data:
  init_args: {source: logs/self-taught/data, batch_size: 32}
