# At the budgets of RL Zoo's DQN.
envs: [CartPole-v1, Acrobot-v1, MountainCar-v0, LunarLander-v3]
timesteps: {CartPole-v1: 5e4, Acrobot-v1: 1e5, MountainCar-v0: 1.2e5, LunarLander-v3: 1e5}
seeds: 3
first_seed: 101
eval_points: 2
eval_episodes: 20
algos: [dueling_dqn]
