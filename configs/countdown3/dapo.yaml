# GRPO as DAPO changes it: more room to rise, no KL term, and new prompts for groups that tie.
base: countdown3/grpo
model:
  init_args:
    loss:
      init_args: {clip: 0.2, clip_high: 0.28}
    kl: {coefficient: 0.0, target: null}
    optimizer:
      init_args: {lr: 0.0014}
data:
  init_args: {dynamic_sampling: 3}
