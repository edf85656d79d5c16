default:
  policy: auto
  n_timesteps: 200_000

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
  ent_coef: 0.03
  auto_scale: false
  loss: huber
  n_steps: 1
