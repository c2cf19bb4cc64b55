# The control: GRPO's minutes, spent on imitating the teacher on GRPO's stories. Run the `tools` recipe first.
seed: 0
run: logs/tools
stages:
  imitation:
    command: fit
    config: tools/format
    seed_everything: ${seed}
    model.policy.path: ${run}/format/model
    model.task.plain: 0.25
    model.optimizer.lr: 1.0e-4
    trainer.max_epochs: 5
    checkpoint.monitor: val/correct  # chosen as GRPO's model is
    data.evaluation_size: 48
  after:
    command: evaluate
    label: more imitation
    config: tools/grpo
    model: ${out}/imitation/model
    limit: 200
    max-new-tokens: 48
    against: ${run}/before.jsonl
    out: ${out}/after.jsonl
