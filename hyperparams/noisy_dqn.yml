# Noise alone can miss a rare reward, so ε-greedy is on too.
default:
  policy: auto
  n_timesteps: 200_000
  n_envs: 4
  normalize: {norm_obs: false, norm_reward: true}
  learning_rate: lin_2e-3
  batch_size: 128
  learning_starts: 500
  train_freq: 1
  target_update_interval: 1000
  exploration_final_eps: 0.01
  exploration_initial_eps: 1
  exploration_fraction: 0.2
  noisy_sample_freq: 1
  policy_kwargs: {net_arch: [128, 128]}

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 50_000
  n_envs: 8
  normalize: true
  n_steps: 10
  learning_rate: lin_1e-3
  batch_size: 128
  learning_starts: 500
  train_freq: 1
  target_update_interval: 200
  policy_kwargs: {net_arch: [128, 64]}

Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: 100_000
  n_envs: 4
  normalize: true
  n_steps: 3
  learning_rate: lin_2e-3
  batch_size: 128
  learning_starts: 500
  train_freq: 1
  target_update_interval: 200
  noisy_sample_freq: 16
  policy_kwargs: {net_arch: [128, 128]}

MountainCar-v0:
  policy: MlpPolicy
  n_timesteps: 120_000
  n_envs: 8
  normalize: true
  n_steps: 5
  learning_rate: lin_3e-3
  batch_size: 128
  learning_starts: 500
  train_freq: 1
  target_update_interval: 200
  policy_kwargs: {net_arch: [128, 64]}

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 250_000
  n_envs: 8
  normalize: {norm_obs: true, norm_reward: false}
  gamma: 0.995
  n_steps: 5
  learning_rate: lin_1.5e-3
  batch_size: 128
  buffer_size: 50_000
  learning_starts: 500
  train_freq: 1
  target_update_interval: 200
  noisy_sample_freq: 4
  policy_kwargs: {net_arch: [128, 128]}

# Customary Atari settings: started, but not run in full.
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10_000_000
  learning_rate: 1.0e-4
  batch_size: 32
  learning_starts: 80_000
  train_freq: 4
  target_update_interval: 8000
  noisy_sample_freq: 1
