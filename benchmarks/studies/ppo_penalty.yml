envs: [CartPole-v1, Acrobot-v1, Pendulum-v1, LunarLander-v3]
timesteps: {CartPole-v1: 1e5, Acrobot-v1: 1e5, Pendulum-v1: 1e5, LunarLander-v3: 4e5}
seeds: 3
first_seed: 101
eval_points: 2
eval_episodes: 20
algos: [ppo_penalty]
