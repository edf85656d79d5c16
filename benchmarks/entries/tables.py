"""The tables of the Atari, MinAtar and MuJoCo runs."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.entries.mujoco import CONTESTS, EVALUATION_INTERVAL, TIMED_STEPS
from benchmarks.markdown import table
from benchmarks.suite.contenders import read

FIELDS = "contender", "task", "seed"
FRAMES_PER_STEP = 4
PUBLISHED_ATARI = {"Pong": "−12.6 at 5M frames, 15.2 at 10M", "Breakout": "20 at 5M frames"}
# Its own DQN at 1M frames, and Pgx's PPO at 20M.
PUBLISHED_MINATAR = {
    "Asterix": (7, 23),
    "Breakout": (9, 50),
    "Freeway": (48, 63),
    "Seaquest": (1, 54),
    "SpaceInvaders": (33, 145),
}
PUBLISHED_SAC = {"HalfCheetah": "6,156", "Hopper": "1,103"}
PEERS = {"PrioritizedSAC": "SB3 SAC", "PrioritizedTD3": "SB3 TD3"}


def results_file(benchmark: str) -> Path:
    return Path(__file__).with_name("results") / f"{benchmark}.jsonl"


def by_run(benchmark: str) -> dict[tuple[str, str], list[dict[str, Any]]]:
    """The seeds of each contender and task."""
    groups = defaultdict(list)
    for row in sorted(read(results_file(benchmark)), key=lambda row: [row[field] for field in FIELDS]):
        groups[row["contender"], row["task"]].append(row)
    return groups


def listed(values: Iterable[float], form: str) -> str:
    return "; ".join(format(value, form) for value in values).replace("-", "−")


def minutes(rows: list[dict[str, Any]], key: str) -> str:
    return listed([np.mean([row[key] for row in rows]) / 60], ".1f")


def atari() -> str:
    lines = []
    for (contender, game), rows in sorted(by_run("atari").items(), key=lambda item: item[0][1] != "Pong"):
        scores = [np.mean(row["scores"]) for row in rows]
        frames = f"{FRAMES_PER_STEP * rows[0]['steps'] / 1e6:.1f}M"
        times = listed((row["seconds"] / 60 for row in rows), ".1f")
        mean = f"**{listed([np.mean(scores)], '.1f')}**"
        published = PUBLISHED_ATARI[game] if contender == "Rainbow" else ""
        lines.append([game, contender, mean, listed(scores, ".1f"), times, frames, published])
    return table(["Game", "", "Score", "By seed", "Minutes", "Frames", "Dopamine's Rainbow"], lines)


def minatar() -> str:
    lines = []
    for (_, game), rows in by_run("minatar").items():
        scores, (dqn, ppo) = [row["score"] for row in rows], PUBLISHED_MINATAR[game]
        ours = f"**{np.mean(scores):.1f}**", listed(scores, ".1f"), minutes(rows, "cpu_seconds")
        exploring = np.mean([row["score_at_their_epsilon"] for row in rows])
        lines.append([game, *ours, f"{exploring:.1f}", str(dqn), str(ppo)])
    return table(
        ["Game", "Score", "By seed", "CPU minutes", "At ε = 0.1", "MinAtar's DQN", "Pgx's PPO, 20M frames"], lines
    )


def mujoco() -> str:
    lines = []
    runs = by_run("mujoco")
    for contender, task in CONTESTS:
        finals = [row["scores"][-1] for row in runs[contender, task]]
        published = PUBLISHED_SAC[task] if contender in ("PrioritizedSAC", "SoftQLearning") else ""
        ours = f"**{np.mean(finals):,.0f}**", listed(finals, ",.0f")
        lines.append([task, contender, *ours, published])
    return table(["Task", "", "Return", "By seed", "Published SAC"], lines)


def mujoco_race() -> str:
    curves = {name: np.mean([row["scores"] for row in rows], 0) for (name, _), rows in by_run("mujoco").items()}
    timings = {name: row for (name, _), (row,) in by_run("mujoco_times").items()}

    def seconds(name: str, steps: int) -> float:
        return timings[name]["seconds"] + (steps - TIMED_STEPS) * timings[name]["seconds_per_step"]

    def race(ours: str, peer: str) -> list[str]:
        """Each is timed to the first evaluation at which it has the peer's final return."""
        goal = curves[peer][-1]
        line = [f"{ours} / {peer}", f"{goal:,.0f}"]
        times = []
        for name in (peer, ours):
            if curves[name].max() < goal:
                return [*line, "never", ""]
            steps = EVALUATION_INTERVAL * (int(np.argmax(curves[name] >= goal)) + 1)
            times.append(seconds(name, steps))
            line.append(f"{steps:,} steps, {times[-1]:,.0f} s")
        return [*line, f"**{times[1] / times[0]:.2f}**"]

    lines = [race(ours, peer) for ours, peer in PEERS.items()]
    return table(["", "SB3's final return", "SB3 first has it at", "Ours at", "Share of its time"], lines)


def tables() -> dict[str, str]:
    return {"atari": atari(), "minatar": minatar(), "mujoco": mujoco(), "mujoco race": mujoco_race()}
