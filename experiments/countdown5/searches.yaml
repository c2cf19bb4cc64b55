# The committed model on 40 validation problems, for the report's search viewer.
stages:
  data:
    command: generate
    numbers: 5
    strategy: planned
    dialect: stack
    count: 1
    held-out-count: 40
    out: ${out}/data
  searches:
    command: evaluate
    model: experiments/countdown5/model
    problems: ${out}/data
    split: validation
    out: ${out}/searches.jsonl
