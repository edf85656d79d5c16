"""Rewrites the tables of the manual and the README from the committed runs: python -m benchmarks.results"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.entries import tables as entries
from benchmarks.markdown import table, with_tables
from benchmarks.races import tables as races
from benchmarks.speed import tables as speed
from benchmarks.suite import tables as suite
from sb3_ext.compare.folder import StudyFolder
from sb3_ext.compare.record import Record
from sb3_ext.compare.reporting.scores import Scores

STUDIES = Path(__file__).with_name("studies")
ROOT = Path(__file__).parents[1]
PAGES = ROOT / "docs" / "results.md", ROOT / "docs" / "speed.md", ROOT / "README.md"
# Each table of final returns, and the studies that it joins.
TABLES = {
    "dqn": ["zoo_dqn", "zoo_dqn_lander", "dqn"],
    "policy gradients": ["zoo_ppo", "zoo_ppo_landers", "ppo_penalty"],
    "continuous": ["zoo_continuous", "continuous"],
}


def studies() -> dict[str, Record]:
    return {file.stem: StudyFolder(file.with_suffix("")).load() for file in STUDIES.glob("*.yml")}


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
    # Only where one of ours, which come last, has run.
    columns = {key: column for key, column in columns.items() if column.keys() & set(records[-1].labels)}
    untrained = (np.concatenate([scores.greedy[0] for scores in column.values()]) for column in columns.values())
    rows = [
        ["Steps", *(f"{timesteps:,}" for _, timesteps in columns)],
        ["Untrained", *(number(np.mean(returns)) for returns in untrained)],
    ]
    for label in dict.fromkeys(label for record in records for label in record.labels):
        rows.append([f"`{label}`", *(cell(column[label]) if label in column else "" for column in columns.values())])
    return table(["", *(env for env, _ in columns)], rows)


def tables() -> dict[str, str]:
    records = studies()
    return (
        {name: final_returns([records[study] for study in sources]) for name, sources in TABLES.items()}
        | suite.tables()
        | races.tables()
        | entries.tables()
        | speed.tables()
    )


if __name__ == "__main__":
    current = tables()
    for page in PAGES:
        page.write_text(with_tables(page.read_text(), current))
