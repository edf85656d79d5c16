# Few evaluation points, since a lander that hovers plays for 1,000 steps. Compiling only shortens the study.
envs: [LunarLander-v3]
timesteps: 2.5e5
seeds: 5
first_seed: 101
eval_points: 2
eval_episodes: 20
params: {compile: true}
algos: [modular_dqn, double_dqn, noisy_dqn, prioritized_dqn, distributional_dqn, soft_dqn]
