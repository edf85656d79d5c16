"""What a study shows, computed once for the terminal, the page, the figures and the CSV files."""

from dataclasses import dataclass

import numpy as np

from sb3_ext.compare.record import Failure, Record, RunId
from sb3_ext.compare.reporting import statistics
from sb3_ext.compare.reporting.remarks import caveats, verdict
from sb3_ext.compare.reporting.scores import Scores
from sb3_ext.compare.reporting.statistics import Estimate


@dataclass(frozen=True)
class EnvSummary:
    """:param improvement: the probability of improvement over the baseline, by label"""

    scores: dict[str, Scores]
    improvement: dict[str, Estimate]
    verdict: str

    @property
    def finished(self) -> dict[str, Scores]:
        return {label: scores for label, scores in self.scores.items() if scores.n}


@dataclass(frozen=True)
class Overall:
    """A variant across all envs: the IQM of its normalised final returns, and its probability of improvement."""

    n: int
    iqm: Estimate
    improvement: Estimate | None


@dataclass(frozen=True)
class Summary:
    """:param overall: by label, for variants with results on every env; empty for a study of one env"""

    record: Record
    envs: dict[str, EnvSummary]
    overall: dict[str, Overall]
    caveats: list[str]

    @property
    def failures(self) -> dict[RunId, Failure]:
        return self.record.failures


def summarise(record: Record) -> Summary:
    envs = {env: _summarise_env(record, env) for env in record.tasks}
    return Summary(record, envs, _overall(record, list(envs.values())) if len(envs) > 1 else {}, caveats(record))


def _summarise_env(record: Record, env: str) -> EnvSummary:
    entries = [record.entries[label, env] for label in record.labels if (label, env) in record.entries]
    scores = {entry.label: Scores(record, entry) for entry in entries}
    baseline = scores.get(record.baseline)
    improvement = {
        label: statistics.probability_of_improvement([own.finals], [baseline.finals])
        for label, own in scores.items()
        if baseline is not None and baseline.n and own.n and own is not baseline
    }
    return EnvSummary(scores, improvement, verdict(list(scores.values())))


def _overall(record: Record, envs: list[EnvSummary]) -> dict[str, Overall]:
    complete = [label for label in record.labels if all(label in env.finished for env in envs)]
    finals = {label: [_normalised_finals(env, label) for env in envs] for label in complete}
    baseline = finals.get(record.baseline)
    overall = {}
    for label, own in finals.items():
        improvement = statistics.probability_of_improvement(own, baseline) if baseline and own is not baseline else None
        overall[label] = Overall(sum(map(len, own)), statistics.interquartile_mean(own), improvement)
    return overall


def _normalised_finals(env: EnvSummary, label: str) -> np.ndarray:
    """0 is the worst greedy evaluation of any run on this env at any point, and 1 the best."""
    worst = min(scores.greedy.min() for scores in env.finished.values())
    best = max(scores.greedy.max() for scores in env.finished.values())
    return (env.scores[label].finals - worst) / (best - worst or 1.0)
