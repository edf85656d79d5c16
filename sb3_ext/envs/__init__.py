"""Small tasks. Importing this registers them with Gymnasium."""

import gymnasium

gymnasium.register("sb3_ext/MultiGoal-v0", "sb3_ext.envs.multi_goal:MultiGoalEnv", max_episode_steps=30)
