# One model for three to seven numbers, whose search goes on for as long as its budget lets it.
seed: 0
stages:
  stretches: &generate
    command: generate
    numbers: [3, 4, 4, 4, 4, 5, 5, 5, 6, 6]
    largest: [99, 99, 99, 99, 99, 99, 99, 99, 99, 13]
    # The targets of the public four-number test set, of the five-number one, and the Game of 24's.
    held-out-targets: [14, 39, 41, 57, 62, 81, 87, 89, 96, 43, 48, 51, 68, 73, 80, 92, 95, 98, 24]
    count: 240000
    held-out-count: 100
    strategy: systematic
    teacher-options: {budget: 32, skip: 0.2, late: 0.35, leave: 0.25}
    dialect: pairs
    seed: ${seed}
    out: ${out}/stretches
  basics:
    command: fit
    config: long-search/basics
    seed_everything: ${seed}
    data.source: ${out}/stretches
  searches:
    <<: *generate
    count: 22400
    teacher-options: {budget: 64, skip: 0.2, late: 0.1, leave: 0.03}
    seed: 1${seed}  # other problems
    out: ${out}/searches
  settle:
    command: fit
    config: long-search/settle
    seed_everything: ${seed}
    data.source: ${out}/searches
    model.policy.path: ${out}/basics/model
