# One iteration of the paper's STaR. It needs GPUs and flash-attn.
# The paper samples all its traces first. Here each round samples a tenth, and a checkpoint follows.
seed_everything: 0
trainer:
  accelerator: auto
  precision: bf16-mixed
  max_epochs: 10  # rounds
model:
  class_path: sos_lightning.training.SupervisedModule
  init_args:
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
      init_args: {dialect: paper, budget: null}
    policy:
      path: logs/paper/pretrain/model
      attention: flash_attention_2
      gradient_checkpointing: true
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {lr: 1.0e-5, weight_decay: 0.01}
    schedule: {decay: 1.0, shape: cosine}
    micro_batch_tokens: 32768
    validation_sampling: {temperature: 0.0, chunk_size: 32}
data:
  class_path: sos_lightning.training.SelfTrainingDataModule
  init_args:
    source: null  # a data set folder or a file of problems; null generates the one below
    generate: {numbers: 4, count: 500000, seed: "${seed_everything}"}
    sampler: ${model.init_args.policy.path}
    sampling: {temperature: 0.8, chunk_size: 32}
    rollouts: 20000  # about half succeed, so the iteration keeps about 100,000
    batch_size: 96
    round_steps: 3000  # about 30 passes, the most that the paper takes
    evaluation_size: 256  # our choice
