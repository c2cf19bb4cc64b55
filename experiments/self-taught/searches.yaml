# The committed models on 100 validation problems, for the report's search viewer.
stages:
  data:
    command: generate
    numbers: 4
    count: 1
    held-out-count: 100
    strategy: blind-pruned
    teacher-options: {leave: 0.1}
    dialect: stack
    out: ${out}/data
  before: &evaluate
    command: evaluate
    model: experiments/self-taught/pretrained
    problems: ${out}/data
    split: validation
    out: ${out}/before.jsonl
  after:
    <<: *evaluate
    model: experiments/self-taught/model
    out: ${out}/after.jsonl
