default:
  policy: auto
  n_timesteps: 200_000

# One set of settings for every MinAtar game: Rainbow without its noise and its double backup.
MinAtar/Asterix-v0: &minatar
  policy: CnnPolicy
  n_timesteps: 1_000_000
  n_envs: 32
  policy_kwargs: "dict(features_extractor_class=__import__('sb3_ext').PooledCNN, net_arch=[128])"
  learning_rate: lin_2e-3
  buffer_size: 100_000
  batch_size: 64
  train_freq: 1
  gradient_steps: 1
  learning_starts: 5000
  target_update_interval: 256
  gamma: 0.98
  n_steps: 5
  exploration_fraction: 0.04
  exploration_final_eps: 0.01
  dueling: mean
  distribution: categorical
  n_atoms: 31
  prioritized: true
MinAtar/Breakout-v0: *minatar
MinAtar/Freeway-v0: *minatar
MinAtar/Seaquest-v0: *minatar
MinAtar/SpaceInvaders-v0: *minatar
MinAtar/Asterix-v1: *minatar
MinAtar/Breakout-v1: *minatar
MinAtar/Freeway-v1: *minatar
MinAtar/Seaquest-v1: *minatar
MinAtar/SpaceInvaders-v1: *minatar

# DQN (Mnih et al. 2015). See docs/atari.md.
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10_000_000
  learning_rate: 2.5e-4
  policy_kwargs: "dict(optimizer_class=RMSpropTFLike, optimizer_kwargs=dict(alpha=0.95, centered=True, eps=9.765625e-6))"
  max_grad_norm: .inf
  batch_size: 32
  learning_starts: 50_000
  train_freq: 4
  target_update_interval: 10_000
  exploration_fraction: 0.1  # 1M steps
  exploration_final_eps: 0.1
  loss: huber
  auto_scale: false
