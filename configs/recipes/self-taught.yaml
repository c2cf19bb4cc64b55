# Four-number Countdown from a teacher that prefers no move. After it, only the reward teaches.
seed: 0
stages:
  data:
    command: generate
    numbers: [3, 4, 4, 4]
    large: 0.2  # or RL drops the products, which seldom win
    count: 256000
    held-out-count: 2000
    strategy: blind-pruned
    teacher-options: {budget: 200, leave: 0.1, below: 10000}
    dialect: stack
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: self-taught/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
  apa:
    command: fit
    config: self-taught/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
  careful:
    command: fit
    config: self-taught/careful
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/apa/model
  before: &evaluate
    command: evaluate
    model: ${out}/pretrain/model
    problems: ${out}/data
    budget: 200
    out: ${out}/before.jsonl
  after:
    <<: *evaluate
    model: ${out}/careful/model
    against: ${out}/before.jsonl
    out: ${out}/after.jsonl
  before_targets:
    <<: *evaluate
    split: test_targets
    out: ${out}/before_targets.jsonl
  after_targets:
    <<: *evaluate
    model: ${out}/careful/model
    split: test_targets
    against: ${out}/before_targets.jsonl
    out: ${out}/after_targets.jsonl
