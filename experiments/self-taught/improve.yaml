# The recipe `self-taught` without its pretraining: it starts from the model in this folder.
seed: 0
pretrained: experiments/self-taught/pretrained
stages:
  data:
    command: generate
    numbers: 4
    count: 180000
    held-out-count: 2000
    strategy: blind-pruned
    teacher-options: {leave: 0.1}
    dialect: stack
    seed: ${seed}
    out: ${out}/data
  apa:
    command: fit
    config: self-taught/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${pretrained}
  careful:
    command: fit
    config: self-taught/careful
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/apa/model
