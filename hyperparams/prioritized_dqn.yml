# The class's own defaults.
default:
  policy: MlpPolicy
  n_timesteps: 200_000

# The defaults were chosen on these two.
CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 50_000

Acrobot-v1:
  policy: MlpPolicy
  n_timesteps: 50_000

# Customary Atari settings: started, but not run in full.
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10_000_000
  learning_rate: 1.0e-4
  batch_size: 32
  train_freq: 4
  learning_starts: 80_000
  target_update_interval: 8_000
  exploration_final_eps: 0.01
