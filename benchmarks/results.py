"""Rewrites the tables of docs/results.md and the README from the committed studies: python -m benchmarks.results"""

import json
import math
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks import time_to_score
from benchmarks.markdown import table, with_tables
from sb3_ext.compare.folder import StudyFolder
from sb3_ext.compare.record import Record
from sb3_ext.compare.reporting.scores import Scores

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "docs" / "results.md", ROOT / "README.md"
# Each table of final returns, and the studies that it joins.
TABLES = {
    "dqn family": ["dqn_family", "lunar_lander", "lunar_lander_long"],
    "policy gradients": ["policy_gradient", "policy_gradient_landers"],
    "a2c and trpo": ["a2c", "trpo"],
    "continuous": ["continuous", "continuous_lander"],
    "minatar": ["minatar"],
    "ablation": ["rainbow_ablation"],
    "mujoco": ["mujoco"],
    "default dqn": ["default_dqn"],
    "default policy gradients": ["default_policy_gradient"],
    "default continuous": ["default_continuous"],
}


def studies() -> dict[str, Record]:
    return {file.stem: StudyFolder(file.with_suffix("")).load() for file in time_to_score.STUDIES.glob("*.yml")}


def number(value: float) -> str:
    return format(value, ",.0f" if abs(value) >= 10 else ".2f").replace("-", "−")


def cell(scores: Scores) -> str:
    """The mean and the range. Bold if at least four seeds in five end at the env's threshold."""
    returns = scores.finals
    solved = scores.threshold is not None and (returns >= scores.threshold).mean() >= 0.8
    mean, low, high = map(number, (returns.mean(), returns.min(), returns.max()))
    return (f"**{mean}**" if solved else mean) + ("" if low == high else f" ({low} to {high})")


def final_returns(records: list[Record]) -> str:
    """A column for each env and budget, and a row for each label."""
    columns: dict[tuple[str, int], dict[str, Scores]] = defaultdict(dict)
    for record in records:
        for (label, env), entry in record.entries.items():
            columns[env, record.tasks[env].timesteps][label] = Scores(record, entry)
    untrained = ([scores.greedy[0] for scores in column.values()] for column in columns.values())
    rows = [
        ["Steps", *(f"{timesteps:,}" for _, timesteps in columns)],
        ["Untrained", *(number(np.mean(returns)) for returns in untrained)],
    ]
    for label in dict.fromkeys(label for record in records for label in record.labels):
        rows.append([f"`{label}`", *(cell(column[label]) if label in column else "" for column in columns.values())])
    return table(["", *(env for env, _ in columns)], rows)


def times() -> tuple[str, str]:
    """The medians side by side, and each of our seeds against them."""
    rows = json.loads(time_to_score.RESULTS.read_text())
    medians, seeds = [], []
    for env, label in time_to_score.OURS.items():
        ours = sorted((row for row in rows if (row["label"], row["env"]) == (label, env)), key=lambda row: row["seed"])
        seconds = [row["seconds"] if row["reached"] else math.inf for row in ours]
        peers = {row["label"]: row for row in rows if row["env"] == env and row["label"] != label}
        # For a peer that never gets there, the length of its run is a lower bound.
        shown = [f"{'' if peers[p]['reached'] else '> '}{peers[p]['seconds']:.1f}" for p in time_to_score.BASELINES]
        medians.append([env, f"**{statistics.median(seconds):.1f}** (`{label}`)", *shown])
        fastest = min(peer["seconds"] for peer in peers.values() if peer["reached"])
        limits = peers["dqn"]["seconds"] / 10, fastest / 2
        each = ", ".join("never" if math.isinf(value) else f"{value:.1f}" for value in seconds)
        seeds.append(
            [env, each, *(f"{sum(value <= limit for value in seconds)} of {len(seconds)}" for limit in limits)]
        )
    return (
        table(["Seconds", "sb3_ext", *map(str.upper, time_to_score.BASELINES)], medians),
        table(["", "Our seconds, by seed", "10x sooner than DQN", "2x sooner than any that gets there"], seeds),
    )


def tables() -> dict[str, str]:
    records, (medians, seeds) = studies(), times()
    returns = {name: final_returns([records[study] for study in sources]) for name, sources in TABLES.items()}
    return returns | {"time to a score": medians, "time by seed": seeds}


if __name__ == "__main__":
    current = tables()
    for page in PAGES:
        page.write_text(with_tables(page.read_text(), current))
