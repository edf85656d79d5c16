default:
  policy: auto
  n_timesteps: 1_000_000

# Customary Atari settings: started, but not run in full.
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10_000_000
  n_envs: 8
  n_steps: 128
  n_epochs: 4
  learning_rate: lin_2.5e-4
  batch_size: 256
  ent_coef: 0.01
  auto_scale: false
  kl_target: 0.01
