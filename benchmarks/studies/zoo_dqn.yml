envs: [CartPole-v1, Acrobot-v1, MountainCar-v0]
timesteps: {CartPole-v1: 5e4, Acrobot-v1: 1e5, MountainCar-v0: 1.2e5}
seeds: 5
first_seed: 101
eval_episodes: 20
algos: [dqn]
