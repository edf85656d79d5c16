"""The checkpointer, without a model."""

import pytest

from sb3_ext.checkpoints.checkpointer import Checkpointer
from sb3_ext.checkpoints.identity import History
from sb3_ext.files import archive


class Counter:
    """A run that only counts."""

    steps = total = 0
    steps_left = property(lambda self: self.total - self.steps)

    def write(self, file, whole):
        archive.write_entries(file, "state", vars(self))

    def read(self, path, whole):
        with archive.reading(path, ".zip", "checkpoint") as file:
            vars(self).update(archive.read_entries(file, "state"))

    def is_worth_writing_whole(self, unsaved_steps):
        return True

    def log_folders(self):
        return ["", ""]

    def reopen_log(self, *_):
        pass

    copy_logs = refill_logs = synchronize = reopen_log


def start(folder, stop_at=None, seed="1"):
    """The steps that one start of a run of ten takes."""
    state, taken = Counter(), []
    checkpointer = Checkpointer(str(folder), state, History(), {"seed": seed}, None)

    def learn(steps, reset):
        state.total = state.steps + steps
        while state.steps_left and state.steps != stop_at:
            checkpointer.write_if_due(interval=3)
            state.steps += 1
            taken.append(state.steps)

    checkpointer.run(learn, 10, True)
    return taken


def test_a_run_goes_on_where_it_stopped_and_then_stays_finished(tmp_path):
    assert [start(tmp_path, stop_at=7), start(tmp_path), start(tmp_path)] == [[1, 2, 3, 4, 5, 6, 7], [8, 9, 10], []]
    assert len(list(tmp_path.glob("checkpoint_*"))) == 2


def test_another_run_is_refused(tmp_path):
    start(tmp_path, stop_at=7)
    with pytest.raises(ValueError, match="seed was 1 and is now 2"):
        start(tmp_path, seed="2")
