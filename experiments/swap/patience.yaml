base: fixed
trainer:
  callbacks:
    - class_path: sos_lightning.training.ReferenceSwap
      init_args: {patience: 2}
