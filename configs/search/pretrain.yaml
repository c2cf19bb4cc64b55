# Teach a new model any puzzle's searches. The `search` recipe sets the sizes.
seed_everything: 0
trainer: {max_steps: 4000, check_val_every_n_epoch: 20}
checkpoint: {monitor: val/loss}
model:
  class_path: sos_lightning.training.SupervisedModule
  init_args:
    task:
      class_path: sos_lightning.tasks.search.SearchTask
      init_args: {puzzle: maze}
    policy:
      initialization: features
      config:
        model_type: qwen3
        num_hidden_layers: 4
        hidden_size: 128
        intermediate_size: 256
        num_attention_heads: 4
        num_key_value_heads: 2
        head_dim: 32
        max_position_embeddings: 384
        rope_parameters: {rope_type: default, rope_theta: 1000}
        tie_word_embeddings: false
    optimizer:
      class_path: sos_lightning.training.Muon
      init_args: {lr: 0.008, embedding_lr: 0.004, other_lr: 0.002, weight_decay: 0.03, bfloat16: true}
    schedule: {warmup: 0.01, decay: 0.7}
    max_grad_norm: 0.3
    too_long: cut
data:
  class_path: sos_lightning.training.DemonstrationDataModule
  init_args: {source: logs/search/data, batch_size: 16, round_steps: 50, evaluation_size: 200}
