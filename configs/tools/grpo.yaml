# Learn which calls a story needs, from whether the final answer is right.
base: tools/smollm2
seed_everything: 0
trainer:
  max_epochs: 40  # rounds
  check_val_every_n_epoch: 10
model:
  class_path: sos_lightning.training.RLModule
  init_args:
    task:
      class_path: sos_lightning.tasks.text.WordProblemTask
      init_args:
        tools:
          - sos_lightning.tasks.text.calculator.add
          - sos_lightning.tasks.text.calculator.subtract
          - sos_lightning.tasks.text.calculator.multiply
          - sos_lightning.tasks.text.calculator.divide
        limits: {turns: 5}
    loss:
      class_path: sos_lightning.algorithms.PPO
    advantage:
      class_path: sos_lightning.algorithms.GRPO
    critic: null
    whiten: false
    sampling: {max_new_tokens: 48}
    # At a higher rate it settles on a guess for each sentence, and then all groups tie.
    optimizer:
      init_args: {lr: 3.0e-5}
    kl: {coefficient: 0.15}
    schedule: {decay: 0.25}
data:
  class_path: sos_lightning.training.RolloutDataModule
  init_args: {rollouts: 64, batch_size: 64, group_size: 4, evaluation_size: 48}
