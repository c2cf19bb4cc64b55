# Teach a new 0.6M-parameter model to write the twelve strategies' searches on three numbers.
seed_everything: 0
trainer:
  max_steps: 2800
  check_val_every_n_epoch: 7  # an epoch is a round
model:
  class_path: sos_lightning.training.SupervisedModule
  init_args:
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
      init_args: {dialect: compact}
    policy:
      initialization: features
      config:
        model_type: qwen3
        num_hidden_layers: 4
        hidden_size: 128
        intermediate_size: 192
        num_attention_heads: 4
        num_key_value_heads: 2
        head_dim: 32
        max_position_embeddings: 192
        rope_parameters: {rope_type: default, rope_theta: 100}
        tie_word_embeddings: false
    optimizer:
      class_path: sos_lightning.training.Muon
      init_args: {lr: 0.012, embedding_lr: 0.005, other_lr: 0.003, weight_decay: 0.05}
    schedule: {warmup: 0.01, decay: 0.8}
    max_grad_norm: 0.3
    too_long: cut
data:
  class_path: sos_lightning.training.DemonstrationDataModule
  init_args:
    source: null  # a data set folder or a file of traces; null generates the one below
    generate: {numbers: 3, count: 120000, seed: "${seed_everything}"}
    batch_size: 40
    round_steps: 50
    evaluation_size: 256
