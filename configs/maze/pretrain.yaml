# Teach a new 0.8M-parameter model A*'s searches of 10 by 10 mazes, with steps off the winning path
# left out at random. A model that copies A* exactly has no choice left for RL to improve.
base: countdown3/pretrain
trainer: {max_steps: 10000, check_val_every_n_epoch: 25}
model:
  init_args:
    task:
      class_path: sos_lightning.tasks.search.SearchTask
      init_args: {puzzle: maze, dialect: null}
    policy:
      config:
        model_type: qwen3
        num_hidden_layers: 5
        hidden_size: 128
        intermediate_size: 192
        num_attention_heads: 4
        num_key_value_heads: 4
        head_dim: 32
        max_position_embeddings: 224
        rope_parameters: {rope_type: default, rope_theta: 100000}
        tie_word_embeddings: false
    optimizer:
      init_args: {lr: 0.007, embedding_lr: 0.003, other_lr: 0.002, weight_decay: 0.03, bfloat16: true}
data:
  init_args:
    generate: {count: 560000, teacher_options: {drop: 0.6}, seed: "${seed_everything}"}
    batch_size: 56
    evaluation_size: 500
