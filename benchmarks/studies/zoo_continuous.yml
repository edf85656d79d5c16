envs: [Pendulum-v1]
timesteps: 2e4
seeds: 5
first_seed: 101
eval_points: 10
eval_episodes: 20
algos: [sac, td3]
