# GRPO with its KL term in the loss, as k3, and a mean over each response first.
base: countdown3/grpo
model:
  init_args:
    aggregation: sos_lightning.algorithms.SequenceMean
    kl: {coefficient: 0.04, target: null, placement: loss}
    optimizer:
      init_args: {lr: 0.0008}
