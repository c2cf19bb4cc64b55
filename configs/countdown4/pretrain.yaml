# Teach a new 0.8M-parameter model the ordered teacher's searches on four numbers.
seed_everything: 0
trainer:
  max_steps: 5000
  check_val_every_n_epoch: 20  # an epoch is a round
model:
  class_path: sos_lightning.training.SupervisedModule
  init_args:
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
      init_args: {dialect: compact, budget: 62, step_cost: 0.004}
    policy:
      initialization: features
      config:
        model_type: qwen3
        num_hidden_layers: 4
        hidden_size: 128
        intermediate_size: 320
        num_attention_heads: 4
        num_key_value_heads: 2
        head_dim: 32
        max_position_embeddings: 576
        rope_parameters: {rope_type: default, rope_theta: 300}
        tie_word_embeddings: false
    optimizer:
      class_path: sos_lightning.training.Muon
      init_args: {lr: 0.009, embedding_lr: 0.004, other_lr: 0.002, weight_decay: 0.03}
    schedule: {warmup: 0.005, decay: 0.8}
    max_grad_norm: 0.3
    micro_batch_tokens: 1536
data:
  class_path: sos_lightning.training.DemonstrationDataModule
  init_args:
    source: null  # a data set folder or a file of traces; null generates the one below
    generate: {numbers: 4, count: 120000, strategy: ordered, seed: "${seed_everything}"}
    batch_size: 24
    round_steps: 50
    evaluation_size: 256
