# A baseline of the paper's: optimal paths in place of searches, for as many steps and tokens.
seed: 0
stages:
  data:
    command: generate
    numbers: 4
    count: 400000
    held-out-count: 2000
    strategy: optimal
    dialect: stack
    seed: ${seed}
    out: ${out}/data
  optimal:
    command: fit
    config: countdown4/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
    data.batch_size: 192
  test: &evaluate
    command: evaluate
    model: ${out}/optimal/model
    problems: ${out}/data
    out: ${out}/test.jsonl
  test_targets:
    <<: *evaluate
    split: test_targets
    out: ${out}/test_targets.jsonl
