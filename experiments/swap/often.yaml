base: fixed
trainer:
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {every_n_rounds: 4}
