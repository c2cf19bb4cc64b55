# Improve the pretrained model with RLOO: each response is set against the others to its prompt.
base: countdown3/grpo
model:
  init_args:
    advantage:
      class_path: sos_lightning.algorithms.RLOO
    optimizer:
      init_args: {lr: 0.0008}
