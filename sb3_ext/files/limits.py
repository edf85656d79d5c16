"""Limits that keep a small file from taking much time or memory to open. docs/saving.md states them."""

import json
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torch import Tensor
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

MAX_DEPTH = 64
MAX_COMPRESSION = 100
# Bytes, or weights, that any file may ask for.
ALLOWANCE = 2**24
# A module costs as much to build as this many weights do.
SMALLEST_CHARGE = 2**12


def check_packing(archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    unpacked = sum(member.file_size for member in members)
    if unpacked > ALLOWANCE + MAX_COMPRESSION * sum(member.compress_size for member in members):
        raise ValueError(f"The file unpacks to {unpacked:,} bytes, over the limit of {MAX_COMPRESSION} times its size.")


def shallow_json(text: bytes) -> Any:
    with suppress(RecursionError):
        data = json.loads(text)
        level = [data]
        for _ in range(MAX_DEPTH):
            containers = [item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)]
            if not containers:
                return data
            level = [item for container in containers for item in container]
    raise ValueError(f"The file's data is nested too deeply, over the limit of {MAX_DEPTH} levels.")


@contextmanager
def network_within(stored_bytes: int) -> Iterator[None]:
    """Stop the building of a network far larger than the weights in its file, before its memory is written to."""
    limit, thread, total = ALLOWANCE + stored_bytes, threading.get_ident(), 0

    def count(module: object, name: str, weights: Tensor) -> None:
        nonlocal total
        if threading.get_ident() == thread and not is_lazy(weights):
            total += max(weights.numel(), SMALLEST_CHARGE)
            if total > limit:
                raise ValueError(
                    f"The file describes a network far larger than the weights that it holds, over the limit of "
                    f"{limit:,} weights. Pass trusted=True if you trust its source."
                )

    with register_module_parameter_registration_hook(count):
        yield
