# Envs with no entry of their own. Run it as `python -m sb3_ext compare` in the clone, which finds `benchmarks`.
envs: [FrozenLake-v1, Courier-v0]
gym_packages: [benchmarks.courier]
timesteps: 5e4
seeds: 1
first_seed: 101
eval_points: 4
eval_episodes: 50
algos: [modular_dqn, double_dqn, dueling_dqn, noisy_dqn, prioritized_dqn, distributional_dqn, rainbow, soft_dqn,
        reinforce, q_actor_critic, ppo_penalty]
