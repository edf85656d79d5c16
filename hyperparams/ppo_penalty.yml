# The class's own defaults.
default:
  policy: MlpPolicy
  n_timesteps: 1_000_000

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 50_000

# Customary Atari settings: started, but not run in full.
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10_000_000
  n_envs: 8
  n_steps: 128
  n_epochs: 4
  batch_size: 256
  learning_rate: lin_2.5e-4
  ent_coef: 0.01
