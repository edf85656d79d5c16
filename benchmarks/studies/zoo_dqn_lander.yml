envs: [LunarLander-v3]
timesteps: 1e5
seeds: 5
first_seed: 101
eval_episodes: 20
algos: [dqn]
