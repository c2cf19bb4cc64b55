# Dr. GRPO: divide neither by a group's deviation nor by a response's length.
base: countdown3/grpo
model:
  init_args:
    advantage:
      init_args: {normalize: false}
    aggregation:
      class_path: sos_lightning.algorithms.FixedLength
      init_args: {length: 192}
    kl: {coefficient: 0.0, target: null}
    optimizer:
      init_args: {lr: 0.0008}
