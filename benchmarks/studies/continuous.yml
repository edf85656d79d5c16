envs: [Pendulum-v1]
timesteps: 2e4
seeds: 3
first_seed: 101
eval_points: 2
eval_episodes: 20
algos: [prioritized_sac, prioritized_td3, soft_q]
