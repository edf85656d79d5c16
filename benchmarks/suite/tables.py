"""The suite's results, as Markdown."""

import math
from statistics import mean, median
from typing import Any

from benchmarks.markdown import table
from benchmarks.suite.contenders import CONTENDERS, PEERS, RESULTS, RIVAL, SEEDS, TIMED, TIMED_SHARE, TIMES, read, takes
from benchmarks.suite.scoring import SET_ASIDE
from benchmarks.suite.training import has_box_actions

Rows = list[dict[str, Any]]
TASKS = [task.__name__ for task in SET_ASIDE]
HEADLINE = ["DuelingDQN", "Rainbow", "PPOPenalty", "PrioritizedSAC", RIVAL, "PPO", "DQN", "SAC"]


def _name(contender: str) -> str:
    return f"SB3's {contender}" if contender in PEERS else f"`{contender}`"


def _finals(rows: Rows, contender: str, tasks: list[str], seeds: tuple[int, ...] = SEEDS) -> list[float]:
    return [r["scores"][-1] for r in rows if r["contender"] == contender and r["task"] in tasks and r["seed"] in seeds]


def _mean(scores: list[float]) -> str:
    return f"{round(mean(scores), 2) + 0:.2f}".replace("-", "−") if scores else ""


def headline(rows: Rows) -> str:
    kinds = [[task for task in TASKS if has_box_actions(task) == is_box] for is_box in (False, True)]
    lines = [[_name(name), *(_mean(_finals(rows, name, tasks)) for tasks in kinds)] for name in HEADLINE]
    return table(["", "Discrete actions", "Box actions"], lines)


def by_task(rows: Rows) -> str:
    lines = []
    for name in CONTENDERS:
        by_seed = ", ".join(filter(None, (_mean(_finals(rows, name, TASKS, (seed,))) for seed in SEEDS)))
        cells = [_mean(_finals(rows, name, [task])) for task in TASKS]
        lines.append([_name(name), *cells, f"**{_mean(_finals(rows, name, TASKS))}**", by_seed])
    return table(["", *TASKS, "Mean", "By seed"], lines)


def race(rows: Rows, timed: Rows) -> str:
    """Each of ours until it first has the rival's final score, as a share of the rival's whole run."""
    seconds = {(row["contender"], row["task"]): row["seconds"][-1] / TIMED_SHARE for row in timed}

    def share(name: str, task: str) -> float:
        goal = round(mean(_finals(rows, RIVAL, [task])), 2)
        curves = [row["scores"] for row in rows if (row["contender"], row["task"]) == (name, task)]
        points = [
            next((n for n, s in enumerate(curve, 1) if round(s, 2) >= goal), math.inf) / len(curve) for curve in curves
        ]
        return median(points) * seconds[name, task] / seconds[RIVAL, task]

    def shown(value: float | None) -> str:
        return "" if value is None else "never" if math.isinf(value) else f"{value:.2f}"

    lines = [["Its seconds", *(f"{seconds[RIVAL, task]:.0f}" for task in TASKS), ""]]
    for name in (name for name in TIMED if name != RIVAL):
        shares = {task: share(name, task) for task in TASKS if takes(name, task)}
        lines.append(
            [_name(name), *(shown(shares.get(task)) for task in TASKS), f"**{shown(median(shares.values()))}**"]
        )
    return table(["", *TASKS, "Median"], lines)


def tables() -> dict[str, str]:
    rows = read(RESULTS)
    return {"headline": headline(rows), "suite": by_task(rows), "race": race(rows, read(TIMES))}
