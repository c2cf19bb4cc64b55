# One model for three, four and five numbers, from the planned teacher.
seed: 0
stages:
  openings: &generate
    command: generate
    numbers: [3, 4, 4, 4, 4, 4, 4, 4, 5, 5]
    largest: [99, 99, 99, 99, 99, 99, 13]
    # The targets of the public four-number test set, of the five-number one, and the Game of 24's.
    held-out-targets: [14, 39, 41, 57, 62, 81, 87, 89, 96, 43, 48, 51, 68, 73, 80, 92, 95, 98, 24]
    count: 450000
    held-out-count: 250
    strategy: planned
    teacher-options: {late: 0.45, budget: 80}  # 80 steps fill 512 tokens
    dialect: stack
    seed: ${seed}
    out: ${out}/openings
  basics:
    command: fit
    config: countdown5/basics
    seed_everything: ${seed}
    data.source: ${out}/openings
  searches:
    <<: *generate
    numbers: [3, 4, 4, 4, 4, 5, 5, 5]
    count: 115200
    teacher-options: {late: 0.3}
    seed: 1${seed}  # other problems
    out: ${out}/searches
  whole:
    command: fit
    config: countdown5/whole
    seed_everything: ${seed}
    data.source: ${out}/searches
    model.policy.path: ${out}/basics/model
  apa:
    command: fit
    config: countdown5/apa
    seed_everything: ${seed}
    data.source: ${out}/searches
    model.policy.path: ${out}/whole/model
  five_problems: &problems
    command: generate
    numbers: 5
    held-out-targets: [43, 48, 51, 68, 73, 80, 92, 95, 98]
    count: 1
    held-out-count: 1000
    strategy: planned
    dialect: stack
    out: ${out}/five_problems
  five_basics: &evaluate  # Its context holds about 64 steps.
    command: evaluate
    model: ${out}/basics/model
    problems: ${out}/five_problems
    split: test_targets
    out: ${out}/five_basics.jsonl
  five_whole:
    <<: *evaluate
    model: ${out}/whole/model
    out: ${out}/five_whole.jsonl
  five:
    <<: *evaluate
    model: ${out}/apa/model
    against: ${out}/five_whole.jsonl
    out: ${out}/five.jsonl
  few_problems: {<<: *problems, held-out-count: 250, out: "${out}/few_problems"}
  five_samples:
    <<: *evaluate
    model: ${out}/apa/model
    problems: ${out}/few_problems
    samples: 8
    temperature: 1.0
    out: ${out}/five_samples.jsonl
  six_problems:
    <<: *problems
    numbers: 6
    held-out-count: 100
    strategy: optimal
    out: ${out}/six_problems
  six:
    <<: *evaluate
    model: ${out}/apa/model
    problems: ${out}/six_problems
    out: ${out}/six.jsonl
  four_problems: &smaller
    <<: *problems
    numbers: 4
    held-out-targets: [14, 39, 41, 57, 62, 81, 87, 89, 96]
    held-out-count: 2000
    out: ${out}/four_problems
  four_whole: &four
    <<: *evaluate
    model: ${out}/whole/model
    problems: ${out}/four_problems
    budget: 62
    out: ${out}/four_whole.jsonl
  four:
    <<: *four
    model: ${out}/apa/model
    against: ${out}/four_whole.jsonl
    out: ${out}/four.jsonl
  three_problems: {<<: *smaller, numbers: 3, held-out-count: 1000, out: "${out}/three_problems"}
  three:
    <<: *four
    model: ${out}/apa/model
    problems: ${out}/three_problems
    out: ${out}/three.jsonl
  few_greedy:  # to set beside `five_samples`
    <<: *evaluate
    model: ${out}/apa/model
    problems: ${out}/few_problems
    out: ${out}/few_greedy.jsonl
