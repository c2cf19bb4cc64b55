# Four-number Countdown from a blind teacher. Only the reward teaches what to leave out.
seed: 2
stages:
  data: &generate
    command: generate
    numbers: [3, 3, 3, 3, 4]  # Three numbers show a winning step in few tokens.
    large: 0.3  # or the pupil sees too few wins by way of a large result
    count: 288000
    held-out-count: 2000
    strategy: systematic
    teacher-options: {blind: true, near: 6, budget: 200, skip: 0.2, again: true}
    dialect: pairs
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: self-taught/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
  thorough:  # RL would drop first moves, which loses more solutions than it saves steps.
    <<: *generate
    numbers: 4
    large: 0.2
    count: 4800
    held-out-count: 100
    teacher-options: {blind: true, near: 6, budget: 200, skip: 0.2, skip_high: 0.0, again: true}
    seed: 3${seed}  # other problems
    out: ${out}/thorough
  settle:
    command: fit
    config: self-taught/settle
    seed_everything: ${seed}
    data.source: ${out}/thorough
    model.policy.path: ${out}/pretrain/model
  practice:
    <<: *generate
    numbers: 4
    large: 0.1
    count: 42000
    teacher-options: {budget: 1}  # no trace is read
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
    model.policy.path: ${out}/settle/model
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
    model: ${out}/settle/model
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
