# Teach a model to search on three-number Countdown, then improve it with APA.
seed: 0
stages:
  data:
    command: generate
    numbers: 3
    count: 72000
    strategy: mix,mix,blind-pruned
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: demo/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
  before:
    command: evaluate
    label: pretrained
    model: ${out}/pretrain/model
    problems: ${out}/data
    out: ${out}/before.jsonl
  apa:
    command: fit
    config: demo/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
  after:
    command: evaluate
    label: APA
    model: ${out}/apa/model
    problems: ${out}/data
    against: ${out}/before.jsonl
    out: ${out}/after.jsonl
