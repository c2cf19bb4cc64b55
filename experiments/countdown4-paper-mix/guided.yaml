# A step beyond the paper's methods: guided self-training, from the model that recipe.yaml ends with.
run: logs/countdown4-paper-mix
stages:
  guided:
    command: fit
    config: countdown3/star
    data.source: ${run}/data
    data.repairs: 2
    data.rollouts: 256
    data.batch_size: 16
    data.round_steps: 12
    data.evaluation_size: 400
    model.task.init_args.budget: 62
    model.task.init_args.step_cost: 0.004
    model.policy.path: ${run}/apa/model
    model.micro_batch_tokens: 2048
    model.schedule.decay: 0.6
    trainer.max_epochs: 30
    trainer.check_val_every_n_epoch: 5
  test:
    command: evaluate
    model: ${out}/guided/model
    problems: ${run}/data
    against: ${run}/after.jsonl
    out: ${out}/test.jsonl
  test_targets:
    command: evaluate
    model: ${out}/guided/model
    problems: ${run}/data
    split: test_targets
    against: ${run}/after_targets.jsonl
    out: ${out}/test_targets.jsonl
