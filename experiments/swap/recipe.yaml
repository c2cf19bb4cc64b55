# One method improves the blind teacher's pupil. The README has the sweeps.
seed: 0
method: swap
data: logs/self-taught/data
stages:
  train:
    command: fit
    config: experiments/swap/${method}.yaml
    seed_everything: ${seed}
    data.source: ${data}
  test:
    command: evaluate
    model: ${out}/train/model
    problems: ${data}
    out: ${out}/test.jsonl
