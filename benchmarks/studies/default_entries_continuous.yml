# Run it as `python -m sb3_ext compare` in the clone, which finds `benchmarks`.
envs: [CourierContinuous-v0]
gym_packages: [benchmarks.courier]
timesteps: 1e4
seeds: 1
first_seed: 101
eval_points: 4
eval_episodes: 50
algos: [soft_q, prioritized_sac, prioritized_td3]
