default:
  policy: auto
  n_timesteps: 200_000

HalfCheetah-v4: &half_cheetah
  policy: MlpPolicy
  n_timesteps: 100_000
  learning_rate: lin_2e-3
  learning_starts: 5000
  train_freq: 1
  gamma: 0.98
  tau: 0.01
  n_steps: 1
HalfCheetah-v5: *half_cheetah
