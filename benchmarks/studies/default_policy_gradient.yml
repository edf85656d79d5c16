# The `default` entries. Run it as `python -m sb3_ext compare` in the clone, which finds `benchmarks`.
# Needs the mujoco extra.
envs: [FrozenLake-v1, Courier-v0, Taxi-v4, InvertedPendulum-v5]
gym_packages: [benchmarks.courier]
timesteps: {FrozenLake-v1: 1e6, Courier-v0: 1e6, Taxi-v4: 1e6, InvertedPendulum-v5: 3e5}
seeds: 2
first_seed: 101
eval_points: 1
eval_episodes: 50
algos: [reinforce, q_actor_critic, ppo_penalty]
