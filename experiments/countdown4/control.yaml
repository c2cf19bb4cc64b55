# The control: the four-number run with APA's time spent on a longer pretraining.
seed: 0
stages:
  data:
    command: generate
    numbers: 4
    count: 120000
    held-out-count: 2000
    strategy: ordered
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: countdown4/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
    trainer.max_steps: 5650  # at the run's pace, 650 steps take as long as APA's rounds
  record: &evaluate
    command: evaluate
    model: experiments/countdown4/model
    problems: ${out}/data
    out: ${out}/record.jsonl
  control:
    <<: *evaluate
    model: ${out}/pretrain/model
    against: ${out}/record.jsonl
    out: ${out}/control.jsonl
  record_targets:
    <<: *evaluate
    split: test_targets
    out: ${out}/record_targets.jsonl
  control_targets:
    <<: *evaluate
    model: ${out}/pretrain/model
    split: test_targets
    against: ${out}/record_targets.jsonl
    out: ${out}/control_targets.jsonl
