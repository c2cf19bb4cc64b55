# The committed model on 100 validation problems, for the report's search viewer.
stages:
  data:
    command: generate
    puzzle: maze
    strategy: astar
    count: 1
    held-out-count: 100
    out: ${out}/data
  searches:
    command: evaluate
    model: experiments/maze/model
    problems: ${out}/data
    split: validation
    out: ${out}/searches.jsonl
