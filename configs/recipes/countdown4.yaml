# Four-number Countdown on a CPU with the paper's own teachers: pretraining, then APA.
seed: 0
stages:
  data:
    command: generate
    numbers: 4
    count: 120000
    held-out-count: 2000
    dialect: stack
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: countdown4/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
  apa:
    command: fit
    config: countdown4/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
  before: &evaluate
    command: evaluate
    model: ${out}/pretrain/model
    problems: ${out}/data
    out: ${out}/before.jsonl
  after:
    <<: *evaluate
    model: ${out}/apa/model
    against: ${out}/before.jsonl
    out: ${out}/after.jsonl
  before_targets:
    <<: *evaluate
    split: test_targets
    out: ${out}/before_targets.jsonl
  after_targets:
    <<: *evaluate
    model: ${out}/apa/model
    split: test_targets
    against: ${out}/before_targets.jsonl
    out: ${out}/after_targets.jsonl
