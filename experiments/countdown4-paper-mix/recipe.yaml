# Four-number Countdown on a CPU with the paper's own teachers: pretraining, then APA.
seed: 0
stages:
  data:
    command: generate
    numbers: 4
    count: 100000
    held-out-count: 2000
    seed: ${seed}
    out: ${out}/data
  # The mix's traces are long, and most of a long one is routine. Their openings teach the
  # arithmetic and the ranking of moves from more problems a minute, so they come first.
  openings:
    command: fit
    config: countdown4/pretrain
    seed_everything: ${seed}
    data.source: ${out}/data
    model.policy.context: 160
    model.schedule.decay: 0.0
    trainer.max_steps: 4200
