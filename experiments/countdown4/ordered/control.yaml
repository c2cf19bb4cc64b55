# The control: APA's time spent on more pretraining, from the model that APA starts with.
run: logs/countdown4
stages:
  data:  # new traces, since pretraining has seen every one of its own
    command: generate
    numbers: 4
    count: 24000
    dialect: compact
    strategy: ordered
    seed: 1
    out: ${out}/data
  more:
    command: fit
    config: countdown4/pretrain
    data.source: ${out}/data
    data.evaluation_size: 500
    model.policy.config: null
    model.policy.path: ${run}/pretrain/model
    # A ninth of the first rates. At the full ones, most of the time would go on settling again.
    model.optimizer.lr: 0.001
    model.optimizer.embedding_lr: 0.00044
    model.optimizer.other_lr: 0.00022
    model.schedule.warmup: 0.05
    model.schedule.decay: 0.95
    trainer.max_steps: 800
    trainer.check_val_every_n_epoch: 8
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
