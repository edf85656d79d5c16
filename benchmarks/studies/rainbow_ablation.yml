# One entry, less a part at a time. Compiling only shortens the study.
envs: [LunarLander-v3]
timesteps: 1e5
seeds: 5
first_seed: 101
eval_points: 5
eval_episodes: 20
baseline: rainbow
params: {compile: true}
algos:
  - rainbow
  - {algo: rainbow, label: no double, params: {double: false}}
  - {algo: rainbow, label: no dueling, params: {dueling: false}}
  - {algo: rainbow, label: no noise, params: {noisy: false, exploration_fraction: 0.2, exploration_final_eps: 0.1}}
  - {algo: rainbow, label: no priorities, params: {prioritized: false}}
  - {algo: rainbow, label: no distribution, params: {distribution: false}}
  - {algo: rainbow, label: one step, params: {n_steps: 1}}
