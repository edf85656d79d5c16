# sb3-ext compare benchmarks/studies/policy_gradient.yml --out benchmarks/studies/policy_gradient
envs: [CartPole-v1]
seeds: 5
first_seed: 101
timesteps: 1e5
eval_points: 10
algos: [reinforce, q_actor_critic, ppo_penalty, ppo]
