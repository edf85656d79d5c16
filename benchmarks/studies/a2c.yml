# A contender for the time to a score. On MountainCar it gets RL Zoo's full budget, since it is quick but late.
envs: [CartPole-v1, Acrobot-v1, MountainCar-v0, LunarLander-v3]
timesteps: {CartPole-v1: 1e5, Acrobot-v1: 1e5, MountainCar-v0: 1e6, LunarLander-v3: 2e5}
seeds: 5
first_seed: 101
eval_episodes: 20
algos: [a2c]
