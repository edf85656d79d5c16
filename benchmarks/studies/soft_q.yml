# sb3-ext compare benchmarks/studies/soft_q.yml --out benchmarks/studies/soft_q
envs: [Pendulum-v1]
seeds: 3
first_seed: 101
timesteps: 2e4
eval_points: 10
eval_episodes: 20
algos:
  - {algo: soft_q, params: {compile: true}}
