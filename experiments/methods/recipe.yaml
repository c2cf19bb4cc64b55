# One pretrained model, improved by each method for the same time, and the optimal-path baseline.
# Each stage's length is set so that it takes as long as the others on one core.
seed: 0
stages:
  data:
    command: generate
    numbers: 3
    count: 120000
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: countdown3/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
  pretrain_test: &test
    command: evaluate
    model: ${out}/pretrain/model
    problems: ${out}/data
    out: ${out}/pretrain.jsonl

  apa: &improve
    command: fit
    config: countdown3/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
  apa_test: {<<: *test, model: "${out}/apa/model", out: "${out}/apa.jsonl"}
