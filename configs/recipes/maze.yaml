# Mazes on a CPU: imitate A*, then improve with APA and in groups.
seed: 0
puzzle: maze
stages:
  data:
    command: generate
    puzzle: ${puzzle}
    strategy: astar
    teacher-options: {drop: 0.6}
    count: 560000
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: maze/pretrain
    seed_everything: ${seed}
    model.task.puzzle: ${puzzle}
    data.source: ${out}/data
  apa:
    command: fit
    config: maze/apa
    seed_everything: ${seed}
    model.task.puzzle: ${puzzle}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
  before:
    command: evaluate
    model: ${out}/pretrain/model
    problems: ${out}/data
    out: ${out}/before.jsonl
  after:
    command: evaluate
    model: ${out}/apa/model
    problems: ${out}/data
    against: ${out}/before.jsonl
    out: ${out}/after.jsonl
  fresh:
    command: generate
    puzzle: ${puzzle}
    strategy: optimal  # RL reads no trace
    count: 150000
    seed: 1${seed}
    out: ${out}/fresh
  groups:
    command: fit
    config: maze/groups
    seed_everything: ${seed}
    model.task.puzzle: ${puzzle}
    data.source: ${out}/fresh
    model.policy.path: ${out}/apa/model
  final:
    command: evaluate
    model: ${out}/groups/model
    problems: ${out}/data
    against: ${out}/after.jsonl
    out: ${out}/final.jsonl
