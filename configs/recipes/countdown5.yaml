# One model for three, four and five numbers, from the lookahead teacher.
seed: 0
stages:
  small: &generate
    command: generate
    numbers: [3, 4, 4]
    largest: [99, 99, 99, 99, 13]
    # The targets of the public four-number test set, of the five-number one, and the Game of 24's.
    held-out-targets: [14, 39, 41, 57, 62, 81, 87, 89, 96, 43, 48, 51, 68, 73, 80, 92, 95, 98, 24]
    count: 432000
    strategy: lookahead
    dialect: stack
    seed: ${seed}
    out: ${out}/small
  basics:
    command: fit
    config: countdown5/basics
    seed_everything: ${seed}
    data.source: ${out}/small
