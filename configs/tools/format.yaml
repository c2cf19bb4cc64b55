# Learn how to call the calculator, from a teacher that knows one sentence an operation.
base: tools/smollm2
seed_everything: 0
trainer:
  max_epochs: 1  # rounds
  num_sanity_val_steps: 0
checkpoint: {monitor: val/loss}
model:
  class_path: sos_lightning.training.SupervisedModule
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
        plain: 0.8  # with fewer, its guesses drown out what it knows
    optimizer:
      init_args: {lr: 3.0e-4}
data:
  class_path: sos_lightning.training.DemonstrationDataModule
  init_args: {batch_size: 8, round_steps: 60, evaluation_size: 8}
