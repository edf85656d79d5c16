# The closest race in benchmarks/time_to_score.py, on the five usual seeds and fifteen more.
envs: [Acrobot-v1]
timesteps: 1e5
seeds: 20
first_seed: 101
eval_episodes: 20
algos: [a2c, ppo_penalty]
