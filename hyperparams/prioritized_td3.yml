default:
  policy: MlpPolicy
  n_timesteps: 100000
