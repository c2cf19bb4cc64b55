# Any puzzle, in so many minutes: imitate a search, then improve with APA.
puzzle: null
puzzle_options: {}
minutes: 30
seed: 0
rollouts: 128  # a round
# The run chooses these, in this order, unless they are given.
budget: <chosen>
teacher: <chosen>
teacher_options: <chosen>
window: <chosen>
context: <chosen>
step_cost: <chosen>
repeat_cost: <chosen>
gamma: <chosen>
speed: <chosen>
layers: <chosen>
width: <chosen>
heads: <chosen>
feed_forward: <chosen>
batch_size: <chosen>
steps: <chosen>
traces: <chosen>
held_out: <chosen>
rounds: <chosen>
stages:
  data:
    command: generate
    puzzle: ${puzzle}
    puzzle-options: ${puzzle_options}
    strategy: ${teacher}
    teacher-options: ${teacher_options}
    count: ${traces}
    held-out-count: ${held_out}
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: search/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
    model.task.puzzle: ${puzzle}
    model.task.puzzle_options: ${puzzle_options}
    model.task.budget: ${budget}
    model.task.window: ${window}
    model.policy.config.max_position_embeddings: ${context}
    model.policy.config.num_hidden_layers: ${layers}
    model.policy.config.hidden_size: ${width}
    model.policy.config.num_attention_heads: ${heads}
    model.policy.config.intermediate_size: ${feed_forward}
    data.batch_size: ${batch_size}
    trainer.max_steps: ${steps}
  pupil: &evaluate
    command: evaluate
    label: pupil
    model: ${out}/pretrain/model
    problems: ${out}/data
    out: ${out}/pupil.jsonl
  apa:
    command: fit
    config: search/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    model.task.puzzle: ${puzzle}
    model.task.puzzle_options: ${puzzle_options}
    model.task.budget: ${budget}
    model.task.step_cost: ${step_cost}
    model.task.repeat_cost: ${repeat_cost}
    model.policy.path: ${out}/pretrain/model
    model.advantage.gamma: ${gamma}
    data.rollouts: ${rollouts}
    trainer.max_epochs: ${rounds}
  final:
    <<: *evaluate
    label: final
    model: ${out}/apa/model
    against: ${out}/pupil.jsonl
    out: ${out}/final.jsonl
