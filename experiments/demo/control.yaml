# The control: the demo's pretrained model, given APA's time in more pretraining on new traces.
demo: logs/demo
stages:
  data:
    command: generate
    numbers: 3
    count: 32000
    strategy: mix,mix,blind-pruned
    seed: 1
    out: ${out}/data
  more:
    command: fit
    config: demo/pretrain
    data.source: ${out}/data
    model.policy.config: null
    model.policy.path: ${demo}/pretrain/model
    # The first run decayed its rates to zero, so these start again at a quarter of them.
    model.optimizer.lr: 0.003
    model.optimizer.embedding_lr: 0.00125
    model.optimizer.other_lr: 0.00075
    model.schedule.warmup: 0.05
    trainer.max_steps: 800  # at the first run's pace, as long as APA takes
    trainer.check_val_every_n_epoch: 4
  control:
    command: evaluate
    label: more imitation
    model: ${out}/more/model
    problems: ${demo}/data
    against: ${demo}/after.jsonl
    out: ${out}/control.jsonl
