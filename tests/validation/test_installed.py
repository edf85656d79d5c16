"""The installed algorithms pass, and the documentation lists what the checks find."""

import ast
import re
from pathlib import Path

import pytest
from sb3_contrib import TRPO

from sb3_ext.validation import Verdict, departures, reference
from sb3_ext.validation.steps import task, trpo

PAGE = Path(__file__).parents[2] / "docs" / "formulas.md"


def test_nothing_fails_and_nothing_has_changed(report):
    assert [result for result in report.results if result.verdict in (Verdict.FAIL, Verdict.CHANGED)] == []


def test_every_known_difference_is_measured_and_documented(report):
    known = {value.name for value in vars(departures).values() if isinstance(value, departures.Departure)}
    assert {difference.name for result in report.results for difference in result.differences} == known
    assert [name for name in known if name not in PAGE.read_text("utf-8")] == []


def test_a_known_difference_is_never_a_plain_pass(report):
    verdicts = {result.verdict for result in report.results if result.differences or "trpo.step" in result.formulas}
    assert verdicts == {Verdict.KNOWN_DIFFERENCE}


def test_documented_ids_are_the_checked_ids(report):
    documented = set(re.findall(r"^\| `(\w+\.[\w.]+)` \|", PAGE.read_text("utf-8"), re.MULTILINE))
    assert documented == {name for result in report.results for name in result.formulas}


@pytest.mark.parametrize("dimensions", [2, 6])
def test_dividing_by_the_dimension_restores_the_trust_region(dimensions, monkeypatch):
    class Remedied(TRPO):
        def __init__(self, *args, target_kl, cg_damping, **settings):
            super().__init__(*args, target_kl=target_kl / dimensions, cg_damping=cg_damping / dimensions, **settings)

    def error():
        trial = trpo.actor(0, lambda: task.wide_box(dimensions))
        return max(trial.errors(frozenset(trpo.ALWAYS)).values())

    assert error() > 0.1
    monkeypatch.setattr(trpo, "TRPO", Remedied)
    assert error() < 1e-3


def test_the_reference_shares_no_code_with_what_it_checks():
    imported = set()
    for path in Path(reference.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add(getattr(node, "module", None) or node.names[0].name)
    outside = {name.partition(".")[0] for name in imported if not name.startswith(reference.__name__)}
    assert outside <= {"collections", "dataclasses", "gymnasium", "itertools", "numpy", "scipy", "typing"}
