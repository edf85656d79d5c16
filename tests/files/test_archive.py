"""Archives of plain data, without a model."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from sb3_ext.files import archive


def write(path, entries):
    with archive.writing(path, ".zip", "model") as file:
        archive.write_entries(file, "data", entries)


def read(path):
    with archive.reading(path, ".zip", "model") as file:
        return archive.read_entries(file, "data")


def test_entries_come_back_with_their_types(tmp_path):
    write(tmp_path / "file", {"pair": (1, [2.5, None]), "array": np.uint8([[1, 2]])})
    entries = read(tmp_path / "file")
    assert entries["pair"] == (1, [2.5, None]) and repr(entries["array"]) == repr(np.uint8([[1, 2]]))


def test_a_mount_that_refuses_chmod_takes_an_overwrite(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "chmod", refuse)
    for version in (1, 2):
        write(tmp_path / "file", {"version": version})
    assert read(tmp_path / "file") == {"version": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": ' + "[" * 70 + "]" * 70 + "}", "limit of 64 levels"),
        ("[" * 100_000 + "]" * 100_000, "limit of 64 levels"),
        (" " * 2**25, "limit of 100 times its size"),
    ],
    ids=["deep", "too deep for Python", "packed"],
)
def test_a_file_past_a_limit_is_refused(content, message, tmp_path):
    with archive.writing(tmp_path / "file", ".zip", "model") as file:
        file.writestr("data", content, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "file")
