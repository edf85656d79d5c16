"""Traces an update into one graph and compiles it, through a cache that processes share."""

import hashlib
import os
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from filelock import FileLock
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name
from platformdirs import user_cache_path
from torch import Tensor
from torch.fx import GraphModule
from torch.overrides import TorchFunctionMode

from sb3_ext.engine import torch_private


class CompileError(RuntimeError):
    """The update cannot be compiled. Nothing was changed, and it can still run eagerly."""


class _TracingRules(TorchFunctionMode):
    """Refuses what a graph would silently freeze, and rewrites what only checks its input."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            raise CompileError("a network copies a tensor's values to Python or NumPy")
        return (_one_hot if function is F.one_hot else function)(*args, **(kwargs or {}))


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        raise CompileError("a network calls one_hot without num_classes")
    return (tensor.unsqueeze(-1) == torch.arange(num_classes)).long()


def trace(function: Callable[..., list[Tensor]], inputs: list[Tensor]) -> GraphModule:
    """The graph of ``function``, in which every tensor that it touches is one of ``inputs``."""

    def under_rules(*tensors: Tensor) -> list[Tensor]:
        with _TracingRules():
            return function(*tensors)

    graph = torch_private.trace(under_rules, inputs)
    if any(node.op == "get_attr" for node in graph.graph.nodes):
        raise CompileError("a network uses a tensor that is neither a parameter nor a registered buffer")
    return graph


def cache_folder() -> Path:
    return Path(os.environ.get("SB3_EXT_CACHE_DIR") or user_cache_path("sb3_ext"))


def build(graph: GraphModule, inputs: list[Tensor]) -> Callable[[list[Tensor]], list[Tensor]]:
    """Load the compiled ``graph``, compiling it first unless some process already has."""
    # Libraries are built for the native CPU, and a cluster's nodes may share one home folder.
    cpu = get_host_cpu_name(), get_host_cpu_features().flatten()
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in inputs]
    recipe = Path(torch_private.__file__).read_bytes()
    identity = (graph.code, layouts, torch.__version__, torch.get_num_threads(), platform.libc_ver(), cpu, recipe)
    library = cache_folder() / f"{_checksum(repr(identity).encode())}.so"
    if not _is_whole(library):
        library.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(library.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            if not _is_whole(library):
                torch_private.build_library(graph, inputs, Path(scratch, library.name))
                for product in Path(scratch).glob(f"{library.stem}.*"):
                    product.replace(library.with_name(product.name))
                library.with_suffix(".sum").write_text(_checksum_of_products(library))
    return torch_private.load_library(library)


def _is_whole(library: Path) -> bool:
    """Loading a truncated library would kill the process."""
    recorded = library.with_suffix(".sum")
    return recorded.exists() and recorded.read_bytes() == _checksum_of_products(library).encode()


def _checksum_of_products(library: Path) -> str:
    return _checksum(b"".join(path.read_bytes() for path in (library, library.with_suffix(".json")) if path.exists()))


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
