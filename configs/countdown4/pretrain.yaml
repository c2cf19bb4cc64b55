# Teach a new 0.8M-parameter model the searches of the paper's twelve teachers, on four numbers.
base: countdown3/pretrain
trainer: {max_steps: 5000, check_val_every_n_epoch: 25}
checkpoint: {monitor: val/loss}
model:
  init_args:
    task:
      init_args: {dialect: stack, budget: 62, step_cost: 0.004, divisor_features: true}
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
      init_args: {lr: 0.009, embedding_lr: 0.004, other_lr: 0.002, weight_decay: 0.03, bfloat16: true}
    schedule: {warmup: 0.005}
    micro_batch_tokens: 2560
data:
  init_args:
    generate: {numbers: 4, count: 120000, seed: "${seed_everything}"}
    batch_size: 24
    evaluation_size: 500
