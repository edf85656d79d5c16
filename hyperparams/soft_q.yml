# The class's own defaults.
default:
  policy: MlpPolicy
  n_timesteps: 200_000

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 20_000

sb3_ext/MultiGoal-v0:
  policy: MlpPolicy
  n_timesteps: 15_000
  ent_coef: 10.0
  learning_rate: lin_3e-3
  tau: 0.03
  learning_starts: 5000
