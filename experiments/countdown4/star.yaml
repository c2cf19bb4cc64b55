# A baseline of the paper's: STaR for no less time than APA takes, from the same pretrained model.
seed: 0
run: logs/countdown4
stages:
  star:
    command: fit
    config: countdown3/star
    seed_everything: ${seed}
    data.source: ${run}/data
    model.task.init_args.dialect: stack
    model.task.init_args.step_cost: 0.0
    model.policy.path: ${run}/pretrain/model
    model.optimizer.lr: 0.001
    model.optimizer.bfloat16: true
    model.schedule.decay: 0.6
    trainer.max_epochs: 168
    trainer.check_val_every_n_epoch: 21
  test: &evaluate
    command: evaluate
    model: ${out}/star/model
    problems: ${run}/data
    against: ${run}/after.jsonl
    out: ${out}/test.jsonl
  test_targets:
    <<: *evaluate
    split: test_targets
    against: ${run}/after_targets.jsonl
    out: ${out}/test_targets.jsonl
