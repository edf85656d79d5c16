envs: [Taxi-v4]
timesteps: 2e5
seeds: 1
first_seed: 101
eval_points: 4
eval_episodes: 50
algos: [modular_dqn, double_dqn, reinforce, q_actor_critic, ppo_penalty]
