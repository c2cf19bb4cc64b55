# RLHF on a CPU: make distilgpt2's film reviews positive, by a sentiment classifier's judgement.
seed: 0
config: sentiment/ppo
prompts: shipped:sentiment/openings.txt
stages:
  before:
    command: test
    config: ${config}
    seed_everything: ${seed}
    data.source: ${prompts}
  rl:
    command: fit
    config: ${config}
    seed_everything: ${seed}
    data.source: ${prompts}
  after:
    command: test
    config: ${config}
    seed_everything: ${seed}
    data.source: ${prompts}
    model.policy.path: ${out}/rl/model
