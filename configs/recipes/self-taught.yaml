# Four-number Countdown from a teacher that prefers no move. After it, only the reward teaches.
seed: 0
stages:
  data:
    command: generate
    numbers: 4
    count: 180000
    held-out-count: 2000
    strategy: blind-pruned
    teacher-options: {leave: 0.1}
    dialect: stack
    seed: ${seed}
    out: ${out}/data
  pretrain:
    command: fit
    config: self-taught/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
  # Early in a search, wins come twice as often for each token. So APA starts on the first 24 steps.
  openings: &apa
    command: fit
    label: APA on openings
    config: self-taught/apa
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.path: ${out}/pretrain/model
    model.sampling.max_new_tokens: 170
    model.schedule.decay: 0.0
    trainer.max_epochs: 300
