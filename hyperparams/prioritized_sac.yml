# The class's own defaults.
default:
  policy: MlpPolicy
  n_timesteps: 1_000_000

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 20_000
  learning_rate: 1.0e-3
