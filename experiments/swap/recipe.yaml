# One method improves the blind pupil. `method` names a config in this folder.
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
