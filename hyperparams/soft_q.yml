default:
  policy: auto
  n_timesteps: 200_000
  n_envs: 4
  normalize: {norm_obs: false, norm_reward: true}
  gamma: 0.98
  learning_rate: lin_2e-3
  learning_starts: 1000
  tau: 0.05
  ent_coef: 0.02
  n_particles: 8
  n_value_samples: 8

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 20_000
  n_envs: 4
  gamma: 0.98
  learning_rate: lin_3e-3
  learning_starts: 500
  tau: 0.05
  n_particles: 8
  n_value_samples: 8

LunarLanderContinuous-v3:
  policy: MlpPolicy
  n_timesteps: 200_000
  n_envs: 8
  normalize: {norm_obs: true, norm_reward: false}
  learning_rate: lin_2e-3
  batch_size: 128
  learning_starts: 5000
  tau: 0.05
  ent_coef: 0.05
  n_particles: 4
  n_value_samples: 4

sb3_ext/MultiGoal-v0:
  policy: MlpPolicy
  n_timesteps: 15_000
  learning_rate: lin_3e-3
  learning_starts: 5000
  tau: 0.03
  ent_coef: 10.0
