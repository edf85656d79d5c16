# Rainbow on any ALE/…-v5 game, sized for two CPU cores. See docs/atari.md.
atari:
  policy: CnnPolicy
  n_timesteps: 700_000
  n_envs: 32
  vector_env:
    vectorization_mode: vector_entry_point
    autoreset_mode: SameStep
    img_height: 42
    img_width: 40
    reward_clipping: false  # so that the logs hold real scores
    clip_rewards: true
  policy_kwargs: >-
    dict(features_extractor_class=__import__('sb3_ext').MotionCNN, net_arch=[256], optimizer_kwargs=dict(eps=1e-5))
  learning_rate: 7.0e-4
  batch_size: 64
  train_freq: 1
  gradient_steps: 2
  learning_starts: 10_000
  target_update_interval: 2000
  n_steps: 5
  double: false
  noisy: false
  exploration_final_eps: 0.01
