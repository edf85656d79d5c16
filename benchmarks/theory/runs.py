"""What the theory scripts share: results that survive an interruption, and one look for the figures."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

RESULTS = Path(__file__).parent / "results"
FIGURES = Path(__file__).parents[2] / "docs" / "figures"


def measured(name: str, run: Callable[..., dict[str, Any]], variants: Iterable[Any], seeds: int) -> dict[Any, Any]:
    """``{variant: {quantity: [seeds, ...]}}``, running only what ``results/<name>.jsonl`` does not hold yet."""
    torch.set_num_threads(1)
    path = RESULTS / f"{name}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    done = {(row["variant"], row["seed"]): row["results"] for row in map(json.loads, lines)}
    stacked = {}
    for variant in variants:
        for seed in range(seeds):
            if (variant, seed) not in done:
                done[variant, seed] = {key: _compact(values) for key, values in run(variant, seed).items()}
                lines.append(json.dumps({"variant": variant, "seed": seed, "results": done[variant, seed]}))
                RESULTS.mkdir(exist_ok=True)
                path.with_suffix(".tmp").write_text("\n".join(lines) + "\n")
                path.with_suffix(".tmp").replace(path)
        stacked[variant] = {key: np.array([done[variant, s][key] for s in range(seeds)]) for key in done[variant, 0]}
    return stacked


def _compact(values: Any) -> Any:
    return np.vectorize(lambda value: float(f"{value:.5g}"))(values).tolist()


@contextmanager
def panels(name: str, count: int, **sharing: bool) -> Iterator[Any]:
    """A row of axes, saved as ``docs/figures/<name>.png``."""
    figure = Figure(figsize=(4.6 * count, 3.5), layout="constrained")
    row = figure.subplots(1, count, squeeze=False, **sharing)[0]
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    yield row
    figure.savefig(FIGURES / f"{name}.png", dpi=110)
