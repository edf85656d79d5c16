# sb3-ext compare benchmarks/studies/continuous.yml --out benchmarks/studies/continuous
envs: [Pendulum-v1]
seeds: 3
first_seed: 101
timesteps: 1e4
eval_points: 10
eval_episodes: 20
algos:
  - {algo: soft_q, params: {compile: true}}
  - {algo: prioritized_sac, params: {compile: true}}
  - {algo: prioritized_td3, params: {compile: true}}
