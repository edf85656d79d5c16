"""A run that began under format version 1 goes on with the defaults of that time."""

import json
import warnings
from contextlib import suppress
from typing import Any

from sb3_ext.checkpoints.descriptions import Description
from sb3_ext.checkpoints.folder import CheckpointFolder
from sb3_ext.files import archive, migrations, models

MARK = "_began_in_version_1"


def earlier_defaults(folder: str, kind: type, left_open: set[str]) -> tuple[dict[str, Any], Description] | None:
    """The attributes that such a run had in place of today's defaults, and its first call of ``learn``."""
    checkpoints = CheckpointFolder(folder)
    newest = None
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # The checkpointer reports damage.
        newest = checkpoints.newest() if checkpoints.path.is_dir() else None
    if newest is None:
        return None
    added = migrations.from_version_1({}, models.lineage(kind))
    with archive.reading(newest, ".zip", "checkpoint") as file:
        saved = archive.read_entries(file, "data", only={MARK, *left_open})
        if archive.version_of(file, "checkpoint") > 1 and MARK not in saved:
            return None
        first_call = archive.read_entries(file, "run")["calls"][0]
    # A callback may have changed a number since the run began.
    numbers = {name: json.loads(first_call[name]) for name in saved.keys() & first_call.keys()}
    return saved | numbers | added | {MARK: True}, first_call
