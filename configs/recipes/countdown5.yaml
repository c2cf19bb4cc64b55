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
