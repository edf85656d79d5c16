default:
  policy: auto
  n_timesteps: 1_000_000
  n_envs: 64
  normalize: {norm_obs: false, norm_reward: true}
  gamma: 0.95
  n_steps: 2
  learning_rate: lin_5e-3
  vf_coef: 5
  ent_coef: 0.15

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 100_000
  n_envs: 16
  normalize: true
  gamma: 0.98
  n_steps: 2
  learning_rate: lin_1e-3
  vf_coef: 5
  ent_coef: 0.1

# Does not solve the task; see docs/results.md.
Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: 100_000
  n_envs: 16
  normalize: true
  gamma: 0.99
  n_steps: 1
  learning_rate: lin_1e-3
  vf_coef: 5
  ent_coef: 0.1

# Does not solve the task; see docs/results.md.
MountainCar-v0:
  policy: MlpPolicy
  n_timesteps: 200_000
  n_envs: 16
  normalize: true
  gamma: 0.99
  n_steps: 4
  learning_rate: lin_2e-3
  ent_coef: 0.01

# Does not solve the task; see docs/results.md.
LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 400_000
  n_envs: 16
  normalize: true
  gamma: 0.99
  n_steps: 2
  learning_rate: lin_1e-3
  vf_coef: 5
  ent_coef: 0.02

# Does not solve the task; see docs/results.md.
Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 100_000
  n_envs: 32
  normalize: true
  gamma: 0.9
  n_steps: 1
  learning_rate: lin_1e-3
  vf_coef: 10
  ent_coef: 0

# Does not solve the task; see docs/results.md.
LunarLanderContinuous-v3:
  policy: MlpPolicy
  n_timesteps: 400_000
  n_envs: 16
  normalize: true
  gamma: 0.98
  n_steps: 2
  learning_rate: lin_1e-3
  vf_coef: 5
  ent_coef: 0.01

# Customary Atari settings: started, but not run in full.
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10_000_000
  n_envs: 16
  n_steps: 5
  gamma: 0.99
  learning_rate: lin_2.5e-4
  ent_coef: 0.01
