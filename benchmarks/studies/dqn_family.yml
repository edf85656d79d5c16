# The budgets are those of RL Zoo's DQN. Compiling only shortens the study; rainbow runs as shipped,
# since benchmarks/time_to_score.py times it.
envs: [CartPole-v1, Acrobot-v1, MountainCar-v0]
timesteps: {CartPole-v1: 5e4, Acrobot-v1: 1e5, MountainCar-v0: 1.2e5}
seeds: 5
first_seed: 101
eval_episodes: 20
algos:
  - dqn
  - {algo: modular_dqn, params: {compile: true}}
  - {algo: double_dqn, params: {compile: true}}
  - dueling_dqn
  - {algo: noisy_dqn, params: {compile: true}}
  - {algo: prioritized_dqn, params: {compile: true}}
  - {algo: distributional_dqn, params: {compile: true}}
  - rainbow
  - {algo: soft_dqn, params: {compile: true}}
