"""The outcome of a validation run."""

import dataclasses
import json
from collections import Counter
from dataclasses import dataclass

from sb3_ext.validation.results import Result, Verdict

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Report:
    """:param versions: of Python and of the libraries that were checked"""

    results: tuple[Result, ...]
    versions: dict[str, str]
    seeds: tuple[int, ...]
    seconds: float

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.verdict is Verdict.FAIL]

    @property
    def ok(self) -> bool:
        """No unexpected mismatch and no crash. Known differences, present or gone, do not count."""
        return not self.failures

    @property
    def counts(self) -> dict[Verdict, int]:
        found = Counter(result.verdict for result in self.results)
        return {verdict: found[verdict] for verdict in Verdict}

    def to_json(self) -> str:
        summary = {"format_version": FORMAT_VERSION, "ok": self.ok, "counts": self.counts}
        return json.dumps(summary | dataclasses.asdict(self), indent=2, allow_nan=False) + "\n"
