# The control: APA's minutes spent on more imitation, from the model that APA starts with.
run: logs/self-taught
pretrained: experiments/self-taught/pretrained
stages:
  data:  # new traces, since pretraining has seen every one of its own
    command: generate
    numbers: 4
    count: 288000
    strategy: blind-pruned
    teacher-options: {leave: 0.1}
    dialect: stack
    seed: 1
    out: ${out}/data
  more:
    command: fit
    config: self-taught/pretrain
    data.source: ${out}/data
    model.policy.config: null
    model.policy.path: ${pretrained}
    # Half the first rates, on a new schedule.
    model.optimizer.lr: 0.0045
    model.optimizer.embedding_lr: 0.002
    model.optimizer.other_lr: 0.001
    model.schedule.warmup: 0.02
    trainer.max_steps: 12000
  test: &evaluate
    command: evaluate
    model: ${out}/more/model
    problems: ${run}/data
    against: ${run}/after.jsonl
    out: ${out}/test.jsonl
  test_targets:
    <<: *evaluate
    split: test_targets
    against: ${run}/after_targets.jsonl
    out: ${out}/test_targets.jsonl
