envs: [CartPole-v1, Acrobot-v1, MountainCar-v0, Pendulum-v1]
timesteps: {CartPole-v1: 1e5, Acrobot-v1: 1e5, MountainCar-v0: 2e5, Pendulum-v1: 1e5}
seeds: 5
first_seed: 101
eval_episodes: 20
algos: [ppo]
