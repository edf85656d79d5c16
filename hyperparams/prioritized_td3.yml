default:
  policy: MlpPolicy
  n_timesteps: 1_000_000
  noise_type: normal
  noise_std: 0.1

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 20_000
  noise_type: normal
  noise_std: 0.1
  policy_kwargs: {net_arch: [256, 256]}
