default:
  policy: auto
  n_timesteps: 200_000
