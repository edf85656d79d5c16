# Needs the mujoco extra.
# Equal settings: clipping gets PPOPenalty's entries, which hold nothing that only one of them takes.
envs: [Hopper-v5, HalfCheetah-v5]
timesteps: 1e6
seeds: 3
first_seed: 101
eval_points: 5
algos:
  - ppo_penalty
  - {algo: ppo, conf: ../../hyperparams/ppo_penalty.yml}
