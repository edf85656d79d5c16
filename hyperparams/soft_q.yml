default:
  policy: auto
  n_timesteps: 200_000

sb3_ext/MultiGoal-v0:
  policy: MlpPolicy
  n_timesteps: 15_000
  learning_rate: lin_3e-3
  learning_starts: 5000
  tau: 0.03
  ent_coef: 10.0
  train_freq: 1
  n_particles: 16
  n_value_samples: 16

Hopper-v4: &hopper
  policy: MlpPolicy
  n_timesteps: 100_000
  policy_kwargs: "dict(n_critics=2)"
  learning_rate: lin_2e-3
  learning_starts: 2000
  ent_coef: 0.2
  n_particles: 8
  n_value_samples: 8
Hopper-v5: *hopper
