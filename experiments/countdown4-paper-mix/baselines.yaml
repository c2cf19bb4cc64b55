# The paper's two baselines. STaR gets APA's minutes, and optimal paths get pretraining's.
seed: 0
run: logs/countdown4-paper-mix
stages:
  star:
    command: fit
    config: countdown3/star
    seed_everything: ${seed}
    data.source: ${run}/data
    model.task.init_args.dialect: stack
    model.task.init_args.step_cost: 0.0
    model.policy.path: ${run}/pretrain/model
    model.optimizer.bfloat16: true
    model.schedule.decay: 0.6
    trainer.max_epochs: 108
    trainer.check_val_every_n_epoch: 12
  star_inputs: &evaluate
    command: evaluate
    model: ${out}/star/model
    problems: ${run}/data
    against: ${run}/after.jsonl
    out: ${out}/star.jsonl
  star_targets: &evaluate_targets
    <<: *evaluate
    split: test_targets
    against: ${run}/after_targets.jsonl
    out: ${out}/star_targets.jsonl
  paths:
    command: generate
    numbers: 4
    count: 400000
    held-out-count: 2000
    strategy: optimal
    dialect: stack
    seed: ${seed}
    out: ${out}/paths
  optimal:
    command: fit
    config: self-taught/pretrain
    seed_everything: ${seed}
    data.source: ${out}/paths
    data.batch_size: 192
    trainer.max_steps: 5000
  optimal_inputs:
    <<: *evaluate
    model: ${out}/optimal/model
    out: ${out}/optimal.jsonl
  optimal_targets:
    <<: *evaluate_targets
    model: ${out}/optimal/model
    out: ${out}/optimal_targets.jsonl
