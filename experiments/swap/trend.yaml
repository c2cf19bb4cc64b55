base: fixed
trainer:
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {window: 4, min_delta: 0.02, standard_errors: 1.0}
