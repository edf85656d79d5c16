default:
  policy: auto
  n_timesteps: 1_000_000
  n_envs: 8
  normalize: {norm_obs: false, norm_reward: true}
  n_steps: 256
  n_epochs: 8
  learning_rate: lin_1e-3
  batch_size: 256
  kl_target: 0.02
  ent_coef: 0.01

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 100_000
  n_envs: 8
  gamma: 0.98
  gae_lambda: 0.8
  n_steps: 32
  learning_rate: lin_3e-3
  batch_size: 256
  kl_target: 0.02

Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: 100_000
  n_envs: 8
  normalize: true
  gae_lambda: 0.9
  n_steps: 64
  n_epochs: 6
  learning_rate: lin_3e-3
  batch_size: 256
  kl_target: 0.02

# Does not solve the task; see docs/results.md.
MountainCar-v0:
  policy: MlpPolicy
  n_timesteps: 200_000
  n_envs: 16
  normalize: true
  gae_lambda: 0.98
  n_steps: 16
  n_epochs: 4
  learning_rate: lin_2e-3
  batch_size: 256
  kl_target: 0.02

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 400_000
  n_envs: 16
  normalize: true
  gamma: 0.999
  gae_lambda: 0.98
  n_steps: 128
  n_epochs: 8
  learning_rate: lin_2e-3
  batch_size: 256
  kl_target: 0.02
  ent_coef: 0.005

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 100_000
  n_envs: 8
  normalize: true
  gamma: 0.9
  n_steps: 128
  n_epochs: 8
  learning_rate: lin_2e-3
  batch_size: 256
  kl_target: 0.02

LunarLanderContinuous-v3:
  policy: MlpPolicy
  n_timesteps: 400_000
  n_envs: 16
  gamma: 0.999
  gae_lambda: 0.98
  n_steps: 1024
  n_epochs: 4
  learning_rate: lin_1.5e-3
  batch_size: 128
  kl_target: 0.015
  ent_coef: 0.005

# The PPO paper's MuJoCo settings, with its 2,048 steps spread over eight envs and a falling rate.
Hopper-v5:
  policy: MlpPolicy
  n_timesteps: 1_000_000
  n_envs: 8
  normalize: true
  n_steps: 256
  learning_rate: lin_3e-4

HalfCheetah-v5:
  policy: MlpPolicy
  n_timesteps: 1_000_000
  n_envs: 8
  normalize: true
  n_steps: 256
  learning_rate: lin_3e-4

# Customary Atari settings: started, but not run in full.
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10_000_000
  n_envs: 8
  n_steps: 128
  n_epochs: 4
  learning_rate: lin_2.5e-4
  batch_size: 256
  ent_coef: 0.01
