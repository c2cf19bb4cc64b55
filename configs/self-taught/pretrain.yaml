# Teach a new 0.8M-parameter model the searches of a teacher that tries moves in random order.
base: countdown4/pretrain
trainer: {max_steps: 7500, check_val_every_n_epoch: 25}
checkpoint: {monitor: val/loss}
model:
  init_args:
    task:
      init_args: {dialect: stack, divisor_features: true}
    policy:
      config:
        model_type: qwen3
        num_hidden_layers: 4
        hidden_size: 128
        intermediate_size: 320
        num_attention_heads: 4
        num_key_value_heads: 2
        head_dim: 32
        max_position_embeddings: 448
        rope_parameters: {rope_type: default, rope_theta: 1000}
        tie_word_embeddings: false
    optimizer:
      init_args: {bfloat16: true}
    micro_batch_tokens: 2560
data:
  init_args:
    generate:
      numbers: 4
      count: 180000
      strategy: blind-pruned
      teacher_options: {leave: 0.1}
      seed: ${seed_everything}
    evaluation_size: 500
