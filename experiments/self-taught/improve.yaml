# The recipe `self-taught` without its pretraining: it starts from the model in this folder.
seed: 2
pretrained: experiments/self-taught/pretrained
stages:
  practice: &generate
    command: generate
    numbers: 4
    large: 0.1
    count: 42000
    held-out-count: 2000
    strategy: systematic
    teacher-options: {budget: 1}  # no trace is read
    dialect: pairs
    seed: 1${seed}
    out: ${out}/practice
  laps:  # every first move with a small result, and so few below them that many reach a second lap
    <<: *generate
    numbers: 4
    large: 0.5
    count: 10000
    held-out-count: 500
    teacher-options: {blind: true, near: 6, budget: 200, skip: 0.7, skip_high: 0.0, again: true}
    seed: 2${seed}
    out: ${out}/laps
  apa:
    command: fit
    config: self-taught/apa
    seed_everything: ${seed}
    data.source: ${out}/practice
    model.policy.path: ${pretrained}
    model.rehearsal.source: ${out}/laps
  problems:  # the same for every seed, with a teacher that skips nothing by chance
    command: generate
    numbers: 4
    count: 1
    held-out-count: 2000
    strategy: systematic
    teacher-options: {blind: true, near: 6, budget: 200, again: true}
    dialect: pairs
    out: ${out}/problems
  before: &evaluate
    command: evaluate
    model: ${pretrained}
    problems: ${out}/problems
    budget: 200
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
