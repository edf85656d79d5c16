"""The two things to do with a study: run it, and report on it.

RL Zoo, Dask and the plotting libraries are imported where they are used: each takes a second or more, and no
process needs them all.
"""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from sb3_ext.compare.errors import StudyError, unknown_name
from sb3_ext.compare.folder import PAGE, RECORD, StudyFolder
from sb3_ext.compare.measures import Measure
from sb3_ext.compare.record import Curve, Record, RunId
from sb3_ext.compare.running.job import Job, Runner
from sb3_ext.compare.running.local import LocalRunner
from sb3_ext.compare.running.progress import StudyProgress
from sb3_ext.compare.study import Study, checked_measures
from sb3_ext.compare.study_yaml import read_study

if TYPE_CHECKING:
    from distributed import Client

    from sb3_ext.compare.reporting.summary import Summary


def compare(
    study: Study | str | Path,
    out: str | Path,
    *,
    jobs: int | None = None,
    scheduler: "str | Client | None" = None,
    device: str = "cpu",
    quiet: bool = False,
) -> "Summary":
    """Train the runs of ``study`` that ``out`` lacks, then report on all that ``out`` holds.

    A run that crashes raises nothing here: it is listed in the summary's ``failures``.

    :param study: a study, or the path of its YAML file
    :param out: the study folder
    :param jobs: runs at a time on this machine; by default one for each core
    :param scheduler: the address of a Dask scheduler, or a ``distributed.Client``, to train on instead
    :param device: the PyTorch device of every run
    :param quiet: print nothing
    :raises StudyError: if the study cannot go ahead as asked
    """
    from sb3_ext.compare.merging import merge
    from sb3_ext.compare.resolving import resolve

    if not isinstance(study, Study):
        study = read_study(Path(study))
    folder, console = StudyFolder(out), Console(quiet=quiet)
    requests = resolve(study)
    with closing(_runner(jobs, scheduler, device)) as runner, folder.locked():
        record = folder.load()
        merge(record, study, requests)
        folder.save(record)
        asked = [run for request in requests for run in request.entry.run_ids]
        # Seed by seed, so that a study which is cut short is still balanced.
        missing = sorted((run for run in asked if not isinstance(record.results.get(run), Curve)), key=lambda r: r.seed)
        console.print(f"{len(missing)} of {len(asked)} runs to train.", highlight=False)
        if missing:
            memory = max(request.needs.memory(record.tasks[request.entry.env].timesteps) for request in requests)
            console.print(runner.plan(memory), markup=False, highlight=False)
            _train(missing, record, folder, runner, device, console)
        return _publish(record, folder, console)


def report(
    out: str | Path, *, baseline: str | None = None, measures: Sequence[str] = (), quiet: bool = False
) -> "Summary":
    """Write the report of a study folder again. It needs nothing but the folder's ``study.json``.

    :param baseline: a label to measure the others against from now on
    :param measures: keys of ``info`` to report from now on, as in ``Study``
    """
    folder = StudyFolder(out)
    if not folder.has_study:
        raise StudyError(f"{folder.path} is no study folder: it has no {RECORD}")
    with folder.locked():
        record = folder.load()
        if baseline is not None:
            record.choose_baseline(baseline)
        checked = checked_measures(measures)
        for key in {Measure.parse(text).key for text in checked} - set(record.info_keys):
            raise unknown_name("key of info", key, record.info_keys)
        record.measures = checked or record.measures
        if baseline is not None or measures:
            folder.save(record)
        return _publish(record, folder, Console(quiet=quiet))


def _runner(jobs: int | None, scheduler: "str | Client | None", device: str) -> Runner:
    if scheduler is None:
        return LocalRunner(jobs, device)
    if jobs is not None:
        raise StudyError("jobs has no effect with a scheduler: each thread of a Dask worker takes one run")
    try:
        from sb3_ext.compare.running.cluster import ClusterRunner
    except ModuleNotFoundError as error:
        raise StudyError(f"a scheduler needs the 'dask' extra of sb3_ext ({error})") from None
    return ClusterRunner(scheduler)


def _train(
    runs: list[RunId], record: Record, folder: StudyFolder, runner: Runner, device: str, console: Console
) -> None:
    jobs = {run: Job.of(run, record, device) for run in runs}
    for env in dict.fromkeys(run.env for run in runs):
        console.print(f"{env}: {record.tasks[env].timesteps:,} steps a run.", markup=False, highlight=False)
    with StudyProgress({run: job.timesteps for run, job in jobs.items()}, console) as progress:
        for run, outcome in runner.run(jobs, progress.advance):
            # The model first: a run counts once the record names it.
            folder.save_model(jobs[run].entry, run.seed, outcome.files)
            record.results[run] = outcome.result
            folder.save(record)
            progress.finish(run, outcome.result)


def _publish(record: Record, folder: StudyFolder, console: Console) -> "Summary":
    from sb3_ext.compare.reporting.outputs import write_outputs
    from sb3_ext.compare.reporting.summary import summarise
    from sb3_ext.compare.reporting.terminal import print_summary

    summary = summarise(record)
    write_outputs(summary, folder)
    print_summary(summary, console, folder.path)
    console.print(f"Report: {folder.path / PAGE}", markup=False, highlight=False, emoji=False, soft_wrap=True)
    return summary
