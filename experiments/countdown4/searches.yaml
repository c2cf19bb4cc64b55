# The committed model on 100 validation problems, for the report's search viewer.
stages:
  data:
    command: generate
    numbers: 4
    dialect: stack
    count: 1
    held-out-count: 100
    out: ${out}/data
  searches:
    command: evaluate
    model: experiments/countdown4/model
    problems: ${out}/data
    split: validation
    out: ${out}/searches.jsonl
