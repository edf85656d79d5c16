"""What a recording is made of."""

from typing import Any, NamedTuple

import torch


class View(NamedTuple):
    """A tensor, by its place in one of a program's blocks of memory. ``offset`` and ``strides`` count elements."""

    block: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def expanded(self, shape: tuple[int, ...]) -> "View":
        """Broadcast to ``shape``. Two results are equal if they name the same elements in the same order."""
        strides = tuple(stride * (length > 1) for length, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(strides)) + strides)


class Elementwise(NamedTuple):
    """``output = name(*operands)``, worked out in ``dtype``. Every view has the same shape.

    :param reduces: whether ``name`` instead joins the one operand's elements wherever the output's stride is 0
    """

    name: str
    output: View
    operands: tuple[View | float, ...]
    dtype: torch.dtype
    reduces: bool = False


class Loop(NamedTuple):
    """Steps of one shape that share a pass over memory. Only the last may reduce."""

    steps: list[Elementwise]
    loaded: list[View]
    stored: list[View]


class Product(NamedTuple):
    """Of ``left`` ``[*rows, *depths]`` and ``right`` ``[*depths, width]``, summed over the depths.

    ``output`` and ``right`` are contiguous along the width.
    """

    output: View
    left: View
    right: View


class Transposition(NamedTuple):
    """A copy of a matrix with contiguous columns into one with contiguous rows."""

    output: View
    source: View


class Call(NamedTuple):
    """An operation that is left to torch.

    :param new_blocks: for each of its results, the block that this becomes, if any
    """

    function: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    new_blocks: tuple[int | None, ...]
    has_effects: bool


Step = Elementwise | Loop | Product | Transposition | Call


def views_in(value: Any) -> list[View]:
    if isinstance(value, View):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [view for item in value for view in views_in(item)] if isinstance(value, list | tuple) else []


def blocks_read(step: Step) -> set[int]:
    inputs: Any
    match step:
        case Loop():
            inputs = step.loaded
        case Call():
            inputs = step.arguments, step.keywords
        case Elementwise():
            inputs = step.operands
        case Product():
            inputs = step.left, step.right
        case Transposition():
            inputs = step.source
    return {view.block for view in views_in(inputs)}


def blocks_written(step: Step) -> set[int]:
    if isinstance(step, Call):
        return {block for block in step.new_blocks if block is not None}
    return {view.block for view in step.stored} if isinstance(step, Loop) else {step.output.block}
