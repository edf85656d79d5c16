# Compiling only shortens the study.
envs: [LunarLanderContinuous-v3]
timesteps: 2e5
seeds: 5
first_seed: 101
eval_points: 4
eval_episodes: 20
params: {compile: true}
algos: [soft_q, prioritized_sac, prioritized_td3]
