# The demo's APA stage, with the rule that it ships or with a swap `every` so many rounds.
seed: 0
every: null
demo: logs/demo
stages:
  train:
    command: fit
    config: countdown3/apa
    seed_everything: ${seed}
    data.source: ${demo}/data
    model.policy.path: ${demo}/pretrain/model
    trainer.max_epochs: 80
    trainer.callbacks.every_n_rounds: ${every}
  test:
    command: evaluate
    model: ${out}/train/model
    problems: ${demo}/data
    out: ${out}/test.jsonl
