# The `default` entries. Run it as `python -m sb3_ext compare` in the clone, which finds `benchmarks`.
# Compiling only shortens the study.
envs: [FrozenLake-v1, Courier-v0, Taxi-v4]
gym_packages: [benchmarks.courier]
timesteps: {FrozenLake-v1: 5e4, Courier-v0: 5e4, Taxi-v4: 2e5}
seeds: 1
first_seed: 101
eval_points: 1
eval_episodes: 50
params: {compile: true}
algos: [modular_dqn, double_dqn, dueling_dqn, noisy_dqn, prioritized_dqn, distributional_dqn, rainbow, soft_dqn]
