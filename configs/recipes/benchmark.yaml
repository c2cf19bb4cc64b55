# Which of two methods teaches more? Run it with `--sweep seed=0,1,2`.
seed: 0
split: test_inputs  # while you tune, say `--split validation`
arms:
  apa: {train.config: benchmark/apa}
  grpo: {train.config: benchmark/grpo}
stages:
  data:
    command: generate
    numbers: 3
    count: 48000
    held-out-count: 8000
    seed: 1  # the same problems for every run
    out: ${out}/data
  before: &evaluate
    command: evaluate
    label: pupil
    model: shipped:benchmark/pupil
    problems: ${out}/data
    split: ${split}
    budget: 8
    max-new-tokens: 64
    out: ${out}/before.jsonl
  train:
    command: fit
    config: benchmark/apa
    seed_everything: ${seed}
    data.source: ${out}/data
  after:
    <<: *evaluate
    label: trained
    model: ${out}/train/model
    against: ${out}/before.jsonl
    out: ${out}/after.jsonl
