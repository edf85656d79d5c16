"""Runs a function for real, and notes what each of its operations reads and writes, backward passes included."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sb3_ext.engine.native import arithmetic
from sb3_ext.engine.native.decompositions import DECOMPOSITIONS
from sb3_ext.engine.native.steps import Call, Elementwise, Product, Step, Transposition, View
from sb3_ext.engine.torch_private import OperationMode, changed_arguments, operation_name

CONSTANTS = {"arange", "scalar_tensor", "zeros", "ones", "full", "eye", "lift_fresh"}
CONSTANTS |= {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
UNFILLED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
COPIES = {"clone", "_to_copy", "copy", "fill"}
REDUCTIONS = {"sum": "add", "amax": "maximum", "amin": "minimum"}


class CompileError(RuntimeError):
    """The update cannot be compiled. Nothing was changed, and it can still run eagerly."""


class Recording(NamedTuple):
    """:param blocks: the tensors that the views lie in, the function's inputs first"""

    steps: list[Step]
    blocks: list[Tensor]
    n_inputs: int
    constants: set[int]
    results: list[View]

    def does_the_same_as(self, other: "Recording") -> bool:
        return repr(self.steps) == repr(other.steps) and all(
            torch.equal(self.blocks[block], other.blocks[block]) for block in self.constants
        )


def record(function: Callable[[], list[Tensor]], inputs: list[Tensor], are_checked: bool = True) -> Recording:
    """:param inputs: every tensor that ``function`` uses and does not make
    :param are_checked: whether choices among them are known to be in range, since machine code would not notice
    """
    recorder = _Recorder(inputs)
    with _TracingRules(are_checked), recorder:
        results = [torch.empty(result.shape, dtype=result.dtype).copy_(result) for result in function()]
    return Recording(
        recorder.steps, recorder.blocks, len(inputs), recorder.constants, list(map(recorder.view, results))
    )


class _TracingRules(TorchFunctionMode):
    """Refuses what a recording would silently freeze, and rewrites what only checks its input."""

    def __init__(self, are_checked: bool) -> None:
        super().__init__()
        self._are_checked = are_checked

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            raise CompileError("a network copies a tensor's values to Python or NumPy")
        return (_one_hot if function is F.one_hot and self._are_checked else function)(*args, **(kwargs or {}))


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        raise CompileError("a network calls one_hot without num_classes")
    return (tensor.unsqueeze(-1) == torch.arange(num_classes)).long()


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []


def _are_plain(values: Any) -> bool:
    return all(tensor.numel() and tensor.dtype in arithmetic.TYPES for tensor in tensors_in(values))


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _Recorder(OperationMode):
    """It keeps every tensor alive, so that an address names one block. Making a view leaves no step."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.blocks: list[Tensor] = []
        self.constants: set[int] = set()
        self._by_address: dict[int, list[int]] = {}
        for tensor in inputs:
            self._add_block(tensor)

    def view(self, tensor: Tensor) -> View:
        if not tensor.numel():
            return View(self._add_block(tensor), 0, tuple(tensor.shape), tensor.stride(), tensor.dtype)
        start = int(tensor.storage_offset())
        # Weights may lie side by side in one storage.
        starts = {
            int(self.blocks[block].storage_offset()): block for block in self._by_address.get(_address(tensor), ())
        }
        first = max((each for each in starts if each <= start), default=None)
        if first is None or self.blocks[starts[first]].dtype != tensor.dtype:
            raise CompileError(
                f"a network uses a tensor of shape {tuple(tensor.shape)} that is neither a parameter nor a registered "
                "buffer (keep a constant with register_buffer)"
            )
        return View(starts[first], start - first, tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation_name(function), kwargs or {}
        with self:
            if (result := function.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        _refuse_reading_values(function, name, args)
        if name == "lift_fresh":
            _refuse_more_than_a_number(args[0])
        if torch.Tag.inplace_view in function.tags:
            return function(*args, **kwargs)
        changed = tensors_in(changed_arguments(function, args, kwargs))
        for tensor in changed:
            self._make_variable(tensor)
        if name in DECOMPOSITIONS and kwargs.keys() <= {"value", "correction"}:
            result = self._decompose(name, function, args, kwargs, changed)
            if result is not None:
                return result
        result = function(*args, **kwargs)
        is_constant = name in CONSTANTS and not changed
        if not is_constant:
            self._as_views([args, *kwargs.values()])  # Refuses an unknown tensor, before a view of it becomes a block.
        new = [self._add_if_new(tensor) for tensor in tensors_in(result)]
        if is_constant:
            self.constants.update(block for block in new if block is not None)
            return result
        writes = name not in UNFILLED and (changed or any(block is not None for block in new))
        if writes and not self._add_own_steps(name, args, kwargs, result):
            has_effects = bool(changed) or "batch_norm" in name or torch.Tag.nondeterministic_seeded in function.tags
            keywords = {key: self._as_views(value) for key, value in kwargs.items()}
            self.steps.append(Call(function, self._as_views(args), keywords, tuple(new), has_effects))
        return result

    def _decompose(self, name: str, function: Any, args: Any, kwargs: Any, changed: list[Tensor]) -> Any:
        """The results have the type and layout of torch's own, on which later views may rely."""
        if not _are_plain(args) or (name != "cat" and any(part.dtype is torch.uint8 for part in tensors_in(args))):
            return None
        with self:
            results = DECOMPOSITIONS[name](*args, **kwargs)
            if results is None or changed:
                return None if results is None else changed[0].copy_(results)
        real = function(*args, **kwargs)
        if isinstance(results, Tensor):
            return self._laid_out(results, real)
        return tuple(
            None if ours is None else self._laid_out(ours, its) for ours, its in zip(results, real, strict=True)
        )

    def _laid_out(self, result: Tensor, real: Tensor) -> Tensor:
        if (result.dtype, result.stride()) == (real.dtype, real.stride()):
            return result
        self._add_block(real)
        self._add_copy(real, result)
        return real

    def _add_own_steps(self, name: str, args: Any, kwargs: Any, result: Any) -> bool:
        """Returns whether the operation is one that needs no call of torch."""
        if not isinstance(result, Tensor) or "out" in kwargs:
            return False
        if not _are_plain([result, args]):
            return False
        if name in COPIES:
            self._add_copy(result, args[name in ("copy", "fill")])
        elif name == "mm" and result.dtype is torch.float32:
            self._add_product(result, *args)
        elif name == "contract":
            self.steps.append(Product(self.view(result), self.view(args[0]), self.view(args[1])))
        elif name in REDUCTIONS and args[0].dim() and arithmetic.covers(REDUCTIONS[name], result.dtype, 2):
            self._add_reduction(REDUCTIONS[name], result, *args[:2])
        elif kwargs.keys() <= {"alpha"} and kwargs.get("alpha", 1) == 1:
            dtype = torch.result_type(*args) if name in arithmetic.COMPARISONS else result.dtype
            if not arithmetic.covers(name, dtype, len(args)):
                return False
            self._add_elementwise(name, result, args, dtype)
        else:
            return False
        return True

    def _add_elementwise(self, name: str, output: Tensor, operands: Any, dtype: torch.dtype) -> None:
        shape = tuple(output.shape)
        views = tuple(self.view(each).expanded(shape) if isinstance(each, Tensor) else each for each in operands)
        self.steps.append(Elementwise(name, self.view(output).expanded(shape), views, dtype))

    def _add_copy(self, output: Tensor, source: Tensor | float) -> None:
        self._add_elementwise("copy", output, [source], output.dtype)

    def _add_reduction(self, name: str, output: Tensor, source: Tensor, dims: Any = None) -> None:
        reduced = {dim % source.dim() for dim in dims or range(source.dim())}
        kept = output.view([1 if dim in reduced else length for dim, length in enumerate(source.shape)])
        output_view, source_view = (self.view(tensor).expanded(tuple(source.shape)) for tensor in (kept, source))
        self.steps.append(Elementwise(name, output_view, (source_view,), output.dtype, reduces=True))

    def _add_product(self, output: Tensor, left: Tensor, right: Tensor) -> None:
        """A linear layer's weights lie the wrong way round, so either they or the two smaller matrices are turned."""
        if (
            right.stride(0) == 1 != right.stride(1)
            and left.numel() + output.numel() < right.numel()
            and len(left) >= 16
        ):
            turned = output.new_empty(output.shape[::-1])
            self._add_block(turned)
            self.steps.append(Product(self.view(turned), self.view(right.t()), self._by_rows(left.t())))
            self.steps.append(Transposition(self.view(output), self.view(turned.t())))
        else:
            self.steps.append(Product(self.view(output), self.view(left), self._by_rows(right)))

    def _by_rows(self, matrix: Tensor) -> View:
        if matrix.stride(1) == 1 or matrix.shape[1] == 1:
            return self.view(matrix)
        copy = matrix.new_empty(matrix.shape)
        self._add_block(copy)
        if matrix.stride(0) == 1:
            self.steps.append(Transposition(self.view(copy), self.view(matrix)))
        else:
            self._add_copy(copy, matrix)
        return self.view(copy)

    def _make_variable(self, tensor: Tensor) -> None:
        """A constant that is about to change must start afresh at each run."""
        if (block := self.view(tensor).block) in self.constants:
            self.constants.remove(block)
            original = self.blocks[block].clone()
            self.constants.add(self._add_block(original))
            self._add_copy(self.blocks[block], original)
            self.steps.insert(0, self.steps.pop())  # Earlier steps may have read it.

    def _add_if_new(self, tensor: Tensor) -> int | None:
        is_new = tensor.numel() and _address(tensor) not in self._by_address
        return self._add_block(tensor) if is_new else None

    def _add_block(self, tensor: Tensor) -> int:
        if tensor.numel():  # An empty slice would hide the tensor whose address it shares.
            self._by_address.setdefault(_address(tensor), []).append(len(self.blocks))
        self.blocks.append(tensor.detach())
        return len(self.blocks) - 1

    def _as_views(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._as_views(item) for item in value]
        return self.view(value) if isinstance(value, Tensor) else value


def _refuse_reading_values(function: Any, name: str, args: Any) -> None:
    has_fixed_shape = name == "index" and all(index.dtype is not torch.bool for index in tensors_in(args[1]))
    if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags} and not has_fixed_shape:
        raise CompileError(f"a network's shapes or branches depend on a tensor's values ({name})")


def _refuse_more_than_a_number(made: Tensor) -> None:
    """A list may hold the values of other tensors and an array may change, and no operation would show it."""
    shares_an_array = not made.untyped_storage().resizable()
    if made.dim() or shares_an_array:
        raise CompileError("a network makes a tensor from a list or an array (keep a constant with register_buffer)")
