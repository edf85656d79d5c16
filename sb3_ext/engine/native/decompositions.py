"""torch's operations, written in the few that ``arithmetic`` has, so that they can share a loop.

Each takes the arguments of the operation of its name. None leaves that use of it to torch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sb3_ext.engine.native.convolutions import convolution, convolution_backward

NO_REDUCTION = 0


def _positions(like: Tensor, dim: int) -> Tensor:
    """0, 1, … along ``dim``."""
    return torch.arange(like.shape[dim]).view(-1, *[1] * (like.dim() - 1 - dim % like.dim()))


def _argmax(values: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | None:
    if dim is None or not values.dim():
        return None
    is_best = (values == values.amax(dim, True)) | (values != values)
    candidates = torch.where(is_best, _positions(values, dim), values.shape[dim] - 1)
    return candidates.amin(dim, keepdim)


def _extreme(sign: int, values: Tensor, dim: Any = None, keepdim: bool = False) -> tuple[Tensor, Tensor] | None:
    if not (isinstance(dim, int) and values.dim() and values.is_floating_point()):
        return None
    return (values.amax if sign > 0 else values.amin)(dim, keepdim), (sign * values).argmax(dim, keepdim)


def _gather(values: Tensor, dim: int, index: Tensor) -> Tensor | None:
    return (
        torch.where(_positions(values, dim) == index, values, 0).sum(dim, True)
        if _picks_one(values, dim, index)
        else None
    )


def _scatter(values: Tensor, dim: int, index: Tensor, source: Tensor | float) -> Tensor | None:
    fits = _picks_one(values, dim, index) and getattr(source, "shape", index.shape) == index.shape
    return torch.where(_positions(values, dim) == index, source, values) if fits else None


def _scatter_add(values: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor | None:
    added = _scatter(torch.zeros_like(values), dim, index, source)
    return None if added is None else values + added


def _picks_one(values: Tensor, dim: int, index: Tensor) -> bool:
    return values.dim() > 0 and index.shape == values.narrow(dim, 0, 1).shape


def _cat(parts: list[Tensor], dim: int = 0) -> Tensor | None:
    if len({(part.dtype, part.dim()) for part in parts}) > 1:
        return None
    sizes, shape = [part.shape[dim] for part in parts], list(parts[0].shape)
    shape[dim] = sum(sizes)
    joined = parts[0].new_empty(shape)
    for place, part in zip(joined.split(sizes, dim), parts, strict=True):
        place.copy_(part)
    return joined


def _padded_with_zeros(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def backward(gradient: Tensor, shape: list[int], *place: int) -> Tensor:
        whole = gradient.new_zeros(shape)
        view(whole, *place).copy_(gradient)
        return whole

    return backward


def _clamp(values: Tensor, low: Any = None, high: Any = None) -> Tensor:
    for bound, choose in ((low, torch.maximum), (high, torch.minimum)):
        if bound is not None:
            values = choose(
                values,
                bound if isinstance(bound, Tensor) else torch.full((), bound, dtype=torch.result_type(values, bound)),
            )
    return values


def _mean(values: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
    total = values.sum(dims, keepdim)
    return total / (values.numel() // total.numel())


def _softmax(logits: Tensor, dim: int, _: bool) -> Tensor:
    weights = (logits - logits.amax(dim, True)).exp()
    return weights / weights.sum(dim, True)


def _log_softmax(logits: Tensor, dim: int, _: bool) -> Tensor:
    shifted = logits - logits.amax(dim, True)
    return shifted - shifted.exp().sum(dim, True).log()


def _huber(predicted: Tensor, target: Tensor, reduction: int = 1, beta: float = 1.0) -> Tensor | None:
    if reduction != NO_REDUCTION:
        return None
    size = (predicted - target).abs()
    return torch.where(size < beta, 0.5 / beta * size * size, size - 0.5 * beta) if beta else size


def _huber_backward(gradient: Tensor, predicted: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor | None:
    if reduction != NO_REDUCTION:
        return None
    return gradient * (((predicted - target) / beta).clamp(-1, 1) if beta else (predicted - target).sign())


def _thin_product(left: Tensor, right: Tensor) -> Tensor | None:
    """For a row or two, turning a layer's weights round would take longer than the product."""
    return (left.unsqueeze(2) * right).sum(1) if len(left) <= 2 and right.stride(0) == 1 else None


def _std(values: Tensor, dims: Any = None, correction: float = 1, keepdim: bool = False) -> Tensor:
    squares = (values - values.mean(dims, True)).square().sum(dims, keepdim)
    return (squares / (values.numel() // squares.numel() - correction)).sqrt()


def _pow(base: Any, exponent: Any) -> Tensor | None:
    if isinstance(exponent, Tensor) or exponent not in (1, 2):
        return None
    return base * (base if exponent == 2 else 1)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, *_: Any) -> Tensor | None:
    return torch.nn.functional.linear(inputs, weight, bias) if inputs.dtype is torch.float32 else None


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "_linear_pointwise": _linear,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda gradient, y, dim, _: gradient - y.exp() * gradient.sum(dim, True),
    "_softmax": _softmax,
    "_softmax_backward_data": lambda gradient, y, dim, _: y * (gradient - (gradient * y).sum(dim, True)),
    "addcmul": lambda x, first, second, value=1: x + value * (first * second),
    "addmm": lambda bias, left, right: left.mm(right).add_(bias) if bias.dtype is torch.float32 else None,
    "argmax": _argmax,
    "cat": _cat,
    "clamp": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "clamp_min": _clamp,
    "convolution": convolution,
    "convolution_backward": convolution_backward,
    "dot": lambda first, second: (first * second).sum(),
    "gather": _gather,
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "max": lambda *arguments: _extreme(1, *arguments),
    "mean": _mean,
    "min": lambda *arguments: _extreme(-1, *arguments),
    "mm": _thin_product,
    "mse_loss": lambda x, y, reduction=1: (x - y).square() if reduction == NO_REDUCTION else None,
    "mse_loss_backward": lambda gradient, x, y, reduction: (
        2 * (x - y) * gradient if reduction == NO_REDUCTION else None
    ),
    "pow": _pow,
    "reciprocal": lambda x: torch.div(torch.ones((), dtype=x.dtype), x),
    "relu": lambda x: _clamp(x, 0),
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "rsub": lambda x, other, alpha=1: x * -alpha + other,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "select_backward": _padded_with_zeros(torch.select),
    "sgn": lambda x: x.sign(),
    "sigmoid": lambda x: ((-x).exp() + 1).reciprocal(),
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "slice_backward": _padded_with_zeros(torch.ops.aten.slice),
    "smooth_l1_loss": _huber,
    "smooth_l1_loss_backward": _huber_backward,
    "stack": lambda parts, dim=0: _cat([part.unsqueeze(dim) for part in parts], dim),
    "std": _std,
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "threshold_backward": lambda gradient, x, threshold: torch.where(x <= threshold, 0, gradient),
}
