default:
  policy: auto
  n_timesteps: 200_000
  n_envs: 4
  normalize: {norm_obs: false, norm_reward: true}
  gamma: 0.98
  n_steps: 3
  learning_rate: lin_2e-3
  batch_size: 128
  learning_starts: 1000
  tau: 0.02
  ent_coef: auto_0.1
  policy_kwargs: {net_arch: [128, 128]}

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 20_000
  n_envs: 4
  gamma: 0.98
  n_steps: 3
  learning_rate: lin_3e-3
  batch_size: 128
  learning_starts: 500
  tau: 0.02
  ent_coef: auto_0.1
  policy_kwargs: {net_arch: [128, 128]}

LunarLanderContinuous-v3:
  policy: MlpPolicy
  n_timesteps: 200_000
  n_envs: 8
  normalize: true
  n_steps: 5
  learning_rate: lin_2e-3
  batch_size: 128
  learning_starts: 5000
  tau: 0.02
  ent_coef: auto_0.01
  policy_kwargs: {net_arch: [128, 128]}
