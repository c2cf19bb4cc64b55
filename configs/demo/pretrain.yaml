# Teach a new 0.6M-parameter model the searches of the paper's twelve teachers, and of a blind one.
# The twelve seldom try a result above the target, and RL cannot reward a move that is never tried.
base: countdown3/pretrain
trainer: {max_steps: 1800, check_val_every_n_epoch: 9}
model:
  init_args:
    task:
      init_args: {dialect: stack, budget: 40, divisor_features: true}  # the window holds 44 steps
    policy:
      config:
        model_type: qwen3
        num_hidden_layers: 4
        hidden_size: 128
        intermediate_size: 192
        num_attention_heads: 4
        num_key_value_heads: 2
        head_dim: 32
        max_position_embeddings: 320
        rope_parameters: {rope_type: default, rope_theta: 300}
        tie_word_embeddings: false
    too_long: null
data:
  init_args:
    generate: {numbers: 3, count: 72000, strategy: "mix,mix,blind-pruned", seed: "${seed_everything}"}
