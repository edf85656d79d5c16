# The `default` entries. Run it as `python -m sb3_ext compare` in the clone, which finds `benchmarks`.
# Needs the mujoco extra.
# Compiling only shortens the study.
envs: [CourierContinuous-v0, InvertedPendulum-v5]
gym_packages: [benchmarks.courier]
timesteps: 5e4
seeds: 3
first_seed: 101
eval_points: 1
eval_episodes: 50
params: {compile: true}
algos: [soft_q, prioritized_sac, prioritized_td3]
