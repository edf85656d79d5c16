import importlib
import math
from unittest.mock import patch

import numpy as np
import pytest
from rliable import metrics

from sb3_ext.compare.record import Failure, RunId
from sb3_ext.compare.reporting import statistics
from sb3_ext.compare.reporting.summary import summarise
from tests.compare.support import record_of

RNG = np.random.default_rng(0)
# [seeds, envs]. The envs lie far apart, so an interval that is not stratified comes out too wide. Rounding makes ties.
X = np.round(RNG.normal([0.3, 4, 9], 1, (11, 3)), 1)
Y = np.round(RNG.normal([0, 4, 8], 1, (7, 3)), 1)


@pytest.fixture(scope="module")
def rliable():
    # rliable pins a release of arch that uses this private decorator in a way that pandas 3 refuses.
    with patch("pandas.util._decorators.deprecate_kwarg", lambda *_, **__: lambda function: function):
        return importlib.import_module("rliable.library")


def test_point_estimates_equal_those_of_rliable():
    assert statistics.interquartile_mean(list(X.T)).value == pytest.approx(metrics.aggregate_iqm(X))
    improvement = statistics.probability_of_improvement(list(X.T), list(Y.T))
    assert improvement.value == pytest.approx(metrics.probability_of_improvement(X, Y))


@pytest.mark.parametrize(
    ("ours", "theirs", "scores", "reps"),
    [
        (lambda: statistics.mean(X[:, 0]), metrics.aggregate_mean, X[:, :1], 3000),
        (lambda: statistics.interquartile_mean(list(X.T)), metrics.aggregate_iqm, X, 3000),
        (
            lambda: statistics.probability_of_improvement(list(X.T), list(Y.T)),
            metrics.probability_of_improvement,
            (X, Y),
            1000,
        ),
    ],
    ids=["mean", "iqm", "improvement"],
)
def test_intervals_agree_with_those_of_rliable(rliable, ours, theirs, scores, reps):
    np.random.seed(0)
    _, intervals = rliable.get_interval_estimates({"x": scores}, lambda *s: np.array([theirs(*s)]), reps=reps)
    low, high = intervals["x"].ravel()
    # Both are Monte-Carlo estimates. A 90% interval would move each end by 8% of the width.
    assert ours()[1:] == pytest.approx((low, high), abs=0.05 * (high - low))


def test_one_seed_has_no_interval():
    value, low, high = statistics.mean(np.array([3.0]))
    assert value == 3 and math.isnan(low) and math.isnan(high)


@pytest.mark.parametrize(
    ("finals", "reached", "steps", "seconds"),
    [([20, 10, 9], 2, 1000, 2), ([20, 20, 9], 2, 500, 1), ([20, 9, 9], 1, math.inf, math.inf)],
)
def test_runs_that_miss_the_threshold_count_against_the_median(finals, reached, steps, seconds):
    effort = summarise(record_of({"E": {"a": finals}}, threshold=10)).envs["E"].scores["a"].to_threshold
    assert (effort.reached, effort.steps, effort.seconds) == (reached, steps, seconds)


@pytest.mark.parametrize(
    ("finals", "verdict"),
    [
        ({"a": [1, 2, 3, 4, 5], "b": [6, 7, 8, 9, 10]}, "b wins"),
        ({"a": [1, 2, 3, 4, 5], "b": [60, 70, 80, 90]}, "Too few seeds: no winner can be named"),
        ({"a": [1, 2, 3, 4, 5], "b": [6, 7, 8, 9, 10], "c": [5, 7, 8, 9, 10]}, "do not set b apart from c."),
        ({"a": [5] * 5, "b": [5] * 5}, "No winner can be named"),
        ({"a": [5] * 9, "b": [1] * 8 + [1000]}, "No winner can be named"),
    ],
)
def test_a_winner_needs_seeds_and_a_clear_lead_over_all(finals, verdict):
    assert verdict in summarise(record_of({"E": finals})).envs["E"].verdict


def test_a_failed_run_is_no_score_and_bars_a_win():
    record = record_of({"E": {"a": [1, 2, 3, 4, 5], "b": [6, 7, 8, 9, 10, 1000]}})
    record.results[RunId("b", "E", 6)] = Failure("diverged")
    results = summarise(record).envs["E"]
    assert (results.scores["b"].n, results.scores["b"].final.value) == (5, 8)
    assert "b leads, but 1 of its runs failed" in results.verdict


def test_envs_weigh_the_same_whatever_their_scale():
    finals = {"E": {"a": [1, 1], "b": [4, 4], "c": [2, 2]}, "F": {"a": [1000, 1000], "b": [500, 500]}}
    overall = summarise(record_of(finals)).overall
    assert {label: result.iqm.value for label, result in overall.items()} == {"a": 0.625, "b": 0.75}
    assert overall["b"].improvement.value == 0.5
