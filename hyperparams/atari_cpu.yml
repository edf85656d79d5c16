# Rainbow on any ALE/…-v5 game, sized for two CPU cores. See docs/atari.md.
atari:
  policy: CnnPolicy
  n_timesteps: 550_000
  n_envs: 32
  vector_env:
    vectorization_mode: vector_entry_point
    autoreset_mode: SameStep
    img_height: 52
    img_width: 40
    reward_clipping: false  # so that the logs hold real scores
    clip_rewards: true
    end_at_lost_life: true
  policy_kwargs: >-
    dict(features_extractor_class=__import__('sb3_ext').MotionCNN, optimizer_kwargs=dict(eps=1e-5))
  learning_rate: lin_1.5e-3
  buffer_size: 150_000
  batch_size: 64
  train_freq: 1
  gradient_steps: 2
  learning_starts: 10_000
  target_update_interval: 128
  gamma: 0.97
  n_steps: 4
  priority_beta: 0.5
  priority_final_beta: 0.5
  double: false
  noisy: false
  exploration_fraction: 0.04
  exploration_final_eps: 0.003
