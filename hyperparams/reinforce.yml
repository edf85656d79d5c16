# The class's own defaults.
default:
  policy: MlpPolicy
  n_timesteps: 500_000

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 100_000
