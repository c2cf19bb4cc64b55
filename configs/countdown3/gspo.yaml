# GSPO: one ratio, and one clip, for a whole response.
base: countdown3/grpo
model:
  init_args:
    loss:
      class_path: sos_lightning.algorithms.GSPO
      init_args: {clip: 3.0e-4, clip_high: 4.0e-4}
    aggregation: sos_lightning.algorithms.SequenceMean
    kl: {coefficient: 0.0, target: null}
    optimizer:
      init_args: {lr: 0.0009}
