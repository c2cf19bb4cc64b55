# The paper at full size, for GPUs: the optimal-path baseline, pretraining, STaR and APA.
# Each STaR iteration samples from the last one's model, and starts again from the pretrained one.
seed: 0
device: cuda
stages:
  data:
    command: generate
    numbers: 4
    count: 500000
    strategy: mix
    dialect: paper
    seed: ${seed}
    out: ${out}/data
  paths:
    command: generate
    numbers: 4
    count: 500000
    strategy: optimal
    dialect: paper
    seed: ${seed}
    out: ${out}/paths
  optimal:
    command: fit
    config: paper/pretrain
    seed_everything: ${seed}
    data.source: ${out}/paths
  after_optimal:
    command: evaluate
    model: ${out}/optimal/model
    problems: ${out}/data
    device: ${device}
    chunk-size: 32
    out: ${out}/after_optimal.jsonl
  pretrain:
    command: fit
    config: paper/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
  after_pretrain:
    command: evaluate
    model: ${out}/pretrain/model
    problems: ${out}/data
    device: ${device}
    chunk-size: 32
    out: ${out}/after_pretrain.jsonl
  star1:
    command: fit
    config: paper/star
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
  star2:
    command: fit
    config: paper/star
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
    data.sampler: ${out}/star1/model
  star3:
    command: fit
    config: paper/star
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
    data.sampler: ${out}/star2/model
  after_star:
    command: evaluate
    model: ${out}/star3/model
    problems: ${out}/data
    device: ${device}
    chunk-size: 32
    out: ${out}/after_star.jsonl
  apa:
    command: fit
    config: paper/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
  after_apa:
    command: evaluate
    model: ${out}/apa/model
    problems: ${out}/data
    device: ${device}
    chunk-size: 32
    out: ${out}/after_apa.jsonl
  after_apa_targets:
    command: evaluate
    model: ${out}/apa/model
    problems: ${out}/data
    split: test_targets
    device: ${device}
    chunk-size: 32
    out: ${out}/after_apa_targets.jsonl
