# The control: APA's minutes spent on more imitation, from the model that APA starts with.
run: logs/self-taught
pretrained: experiments/self-taught/pretrained
stages:
  traces:  # as the recipe's `thorough`, on new problems
    command: generate
    numbers: 4
    large: 0.2
    count: 31200
    held-out-count: 100
    strategy: systematic
    teacher-options: {blind: true, near: 6, budget: 200, skip: 0.2, skip_high: 0.0, again: true}
    dialect: pairs
    seed: 42
    out: ${out}/traces
  more:
    command: fit
    config: self-taught/settle
    data.source: ${out}/traces
    model.policy.path: ${pretrained}
    trainer.max_steps: 1300
  test: &evaluate
    command: evaluate
    label: more imitation
    model: ${out}/more/model
    problems: ${run}/problems
    budget: 200
    against: ${run}/after.jsonl
    out: ${out}/test.jsonl
  test_targets:
    <<: *evaluate
    split: test_targets
    against: ${run}/after_targets.jsonl
    out: ${out}/test_targets.jsonl
