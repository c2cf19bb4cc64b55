# Teach a new 1.3M-parameter model the lookahead teacher's searches on three and four numbers.
base: self-taught/pretrain
trainer: {max_steps: 6000, check_val_every_n_epoch: 20}
model:
  init_args:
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
        max_position_embeddings: 1792
        rope_parameters: {rope_type: default, rope_theta: 10000}
        tie_word_embeddings: false
    optimizer:
      init_args: {lr: 0.008}
    schedule: {decay: 0.6, floor: 0.25}
data:
  init_args: {source: logs/countdown5/small, generate: null, batch_size: 72}
