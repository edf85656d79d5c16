# sb3-ext compare benchmarks/studies/discrete.yml --out benchmarks/studies/discrete
envs: [Acrobot-v1, CartPole-v1]
seeds: 3
first_seed: 101
timesteps: 5e4
eval_points: 10
algos:
  - {algo: modular_dqn, params: {compile: true}}
  - {algo: double_dqn, params: {compile: true}}
  - {algo: dueling_dqn, params: {compile: true}}
  - {algo: noisy_dqn, params: {compile: true}}
  - {algo: prioritized_dqn, params: {compile: true}}
  - {algo: distributional_dqn, params: {compile: true}}
  - {algo: rainbow, params: {compile: true}}
  - {algo: soft_dqn, params: {compile: true}}
  - dqn
