"""What may be concluded from a study, and what a reader should know first."""

from sb3_ext.compare.record import Record
from sb3_ext.compare.reporting.scores import Scores
from sb3_ext.compare.reporting.statistics import MIN_SEEDS_FOR_A_WINNER, SIGNIFICANCE, beats


def verdict(contenders: list[Scores]) -> str:
    """A winner has the highest mean final return, and beats each other variant in a rank test."""
    if len(contenders) < 2:
        return "There is one algorithm, so nothing to compare."
    fewest = min(contenders, key=lambda scores: scores.n)
    if fewest.n < MIN_SEEDS_FOR_A_WINNER:
        return (
            f"Too few seeds: no winner can be named. That takes {MIN_SEEDS_FOR_A_WINNER} finished runs "
            f"of each algorithm, and {fewest.entry.label} has {fewest.n}."
        )
    leader = max(contenders, key=lambda scores: scores.finals.mean())
    name = leader.entry.label
    if leader.failed:
        return f"No winner can be named: {name} leads, but {leader.failed} of its runs failed."
    others = [scores for scores in contenders if scores is not leader]
    if close := [other.entry.label for other in others if not beats(leader.finals, other.finals)]:
        return f"No winner can be named: these seeds do not set {name} apart from {', '.join(close)}."
    return f"{name} wins: its final return is above that of every other algorithm (each p < {SIGNIFICANCE})."


def caveats(record: Record) -> list[str]:
    notes = []
    planned = sum(entry.seeds for entry in record.entries.values())
    if record.failures:
        notes.append(f"{len(record.failures)} of {planned} runs failed. They count in no score.")
    if missing := planned - len(record.results):
        notes.append(f"{missing} of {planned} runs have not been trained yet.")
    for env in record.tasks:
        entries = [entry for entry in record.entries.values() if entry.env == env]
        if untuned := [entry.label for entry in entries if entry.untuned]:
            notes.append(f"On {env} these have no tuned settings and start from defaults: {', '.join(untuned)}.")
        env_kwargs = [entry.hyperparams.get("env_kwargs", {}) for entry in entries]
        if any(kwargs != env_kwargs[0] for kwargs in env_kwargs):
            notes.append(f"The algorithms give {env} different env_kwargs, so they may not face the same task.")
    machines = [curve.machine for curve in record.curves.values()]
    for key in machines[0] if machines else ():
        if len(values := {str(machine.get(key)) for machine in machines}) > 1:
            listed = " / ".join(sorted(values))
            notes.append(f"The runs differ in {key} ({listed}), which can affect times and returns.")
    return notes
