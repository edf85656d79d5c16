# Needs the minatar extra. Compiling only shortens the study.
envs: [MinAtar/Breakout-v1, MinAtar/SpaceInvaders-v1]
timesteps: 1e6
seeds: 3
first_seed: 101
eval_points: 5
eval_episodes: 50
params: {compile: true}
algos: [modular_dqn]
