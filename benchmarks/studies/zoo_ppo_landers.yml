envs: [LunarLander-v3, LunarLanderContinuous-v3]
timesteps: 4e5
seeds: 5
first_seed: 101
eval_points: 5
eval_episodes: 20
algos: [ppo]
