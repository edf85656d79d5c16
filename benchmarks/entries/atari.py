"""Atari games with sticky actions: training on two cores, on Pong for at most 20 minutes, and then real games."""

from itertools import product
from pathlib import Path
from typing import Any

from rl_zoo3 import utils
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.entries.commands import train

SECONDS = 20 * 60
# Breakout has no time limit, and gets the 5M frames of the published score.
PUBLISHED_STEPS = 1_250_000
GAMES_PLAYED = 20
# A v5 game skips four frames, and the wrapper in the Zoo's own entries would skip four of those.
OPTIONS = {
    "Rainbow": "--algo rainbow -conf hyperparams/atari_cpu.yml",
    "SB3 DQN": "--algo dqn --env-kwargs frameskip:1",
    "SB3 PPO": "--algo ppo --env-kwargs frameskip:1",
}
JOBS = [
    *product(["Rainbow"], ["Pong"], [105, 106, 107]),
    ("Rainbow", "Breakout", 106),
    *product(["SB3 DQN", "SB3 PPO"], ["Pong"], [105]),
]


def run(contender: str, game: str, seed: int) -> dict[str, Any]:
    env_id = f"ALE/{game}-v5"
    options = f"{OPTIONS[contender]} --env {env_id} --seed {seed} --eval-freq -1"
    name = f"{contender}-{game}-{seed}"
    trained = train(name, options, SECONDS) if game == "Pong" else train(name, f"{options} -n {PUBLISHED_STEPS}")
    return {"seconds": trained.seconds} | play(trained.folder, env_id, seed + 1000)


def play(folder: Path, env_id: str, seed: int) -> dict[str, Any]:
    """Whole games with raw rewards. PPO samples its actions, as in training, and the DQNs are greedy."""
    algo = folder.parent.name
    (file,) = folder.glob("*.zip")
    hyperparams, _ = utils.get_saved_hyperparams(str(file.with_suffix("")))
    env = utils.create_test_env(
        env_id,
        n_envs=10 if "vector_env" in hyperparams else 1,
        stats_path=str(file.with_suffix("")),
        seed=seed,
        should_render=False,
        hyperparams=hyperparams,
        env_kwargs={} if "vector_env" in hyperparams else {"frameskip": 1},
    )
    model = utils.ALGOS[algo].load(file, device="cpu", seed=seed)
    scores, _ = evaluate_policy(model, env, GAMES_PLAYED, deterministic=algo != "ppo", return_episode_rewards=True)
    return {"steps": model.num_timesteps, "scores": scores}
