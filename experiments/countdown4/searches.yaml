# The committed models on 100 validation problems, for the report's search viewer.
stages:
  data:
    command: generate
    numbers: 4
    count: 1
    held-out-count: 100
    strategy: planned
    teacher-options: {near: 8}
    dialect: stack
    out: ${out}/data
  before: &evaluate
    command: evaluate
    model: experiments/countdown5/model
    problems: ${out}/data
    split: validation
    budget: 62
    out: ${out}/before.jsonl
  after:
    <<: *evaluate
    model: experiments/countdown4/model
    out: ${out}/after.jsonl
