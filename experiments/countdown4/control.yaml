# The control: the pretrained four-number model, given APA's time in more pretraining on new traces.
run: logs/countdown4
stages:
  data:
    command: generate
    numbers: 4
    count: 16000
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
    # The first run decayed its rates to zero, so these start again at a quarter of them.
    model.optimizer.lr: 0.00225
    model.optimizer.embedding_lr: 0.001
    model.optimizer.other_lr: 0.0005
    model.schedule.warmup: 0.05
    trainer.max_steps: 650  # at the first run's pace, as long as APA's rounds take
    trainer.check_val_every_n_epoch: 13
  control:
    command: evaluate
    model: ${out}/more/model
    problems: ${run}/data
    against: ${run}/after.jsonl
    out: ${out}/control.jsonl
  control_targets:
    command: evaluate
    model: ${out}/more/model
    problems: ${run}/data
    split: test_targets
    against: ${run}/after_targets.jsonl
    out: ${out}/control_targets.jsonl
