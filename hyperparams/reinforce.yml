default:
  policy: auto
  n_timesteps: 1_000_000
  n_envs: 16
  n_episodes: 32
  learning_rate: lin_1e-2
  normalize_advantage: true
  ent_coef: lin_0.05

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 100_000
  normalize: true
  n_episodes: 1
  learning_rate: lin_3e-3

Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: 100_000
  normalize: true
  n_episodes: 1
  learning_rate: lin_2e-3
  normalize_advantage: true

# Does not solve the task; see docs/results.md.
MountainCar-v0:
  policy: MlpPolicy
  n_timesteps: 200_000
  normalize: true
  n_episodes: 1
  learning_rate: lin_3e-3

# Does not solve the task; see docs/results.md.
LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 400_000
  normalize: true
  learning_rate: lin_5e-3

# Does not solve the task; see docs/results.md.
Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 100_000
  normalize: true
  gamma: 0.9
  n_episodes: 1
  learning_rate: lin_3e-3
  normalize_advantage: true

LunarLanderContinuous-v3:
  policy: MlpPolicy
  n_timesteps: 400_000
  normalize: {norm_obs: true, norm_reward: false}
  n_episodes: 1
  learning_rate: lin_3e-3
  normalize_advantage: true

# Customary Atari settings: started, but not run in full.
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10_000_000
  n_episodes: 4
  learning_rate: lin_2.5e-4
  normalize_advantage: true
  ent_coef: 0.01
