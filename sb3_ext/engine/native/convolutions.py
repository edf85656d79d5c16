"""Convolutions and their gradients, as products that read an image's patches where they lie.

Each takes the arguments of torch's operation. None leaves that use of it to torch.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

# What a core's own cache surely holds. Each part of a batch is a step to compile, hence their limit.
CACHE_BYTES = 256 * 1024
MAX_PARTS = 16
# On larger batches of images torch is as fast, and keeps fewer copies.
MAX_BYTES = 5 * 1024**2

# An operation of its own, so that a recording sees it whole: ``contract(left, right)`` sums over all but the last
# dimension of ``right``.
_LIBRARY = torch.library.Library("sb3_ext", "FRAGMENT")
_LIBRARY.define("contract(Tensor left, Tensor right) -> Tensor")
_LIBRARY.impl("contract", lambda left, right: torch.tensordot(left, right, right.dim() - 1).contiguous(), "CPU")
contract = torch.ops.sb3_ext.contract


def convolution(
    images: Tensor, weight: Tensor, bias: Tensor | None, stride: list[int], padding: list[int], *options: Any
) -> Tensor | None:
    if not _is_plain(images, *options):
        return None
    planes = _correlate(_padded(_channels_last(images), padding), _channels_last(weight), stride).permute(0, 3, 1, 2)
    return planes if bias is None else planes.add_(bias.view(-1, 1, 1))


def convolution_backward(
    gradient: Tensor, images: Tensor, weight: Tensor, _: Any, stride: list[int], padding: list[int], *options: Any
) -> tuple[Tensor | None, ...] | None:
    *options, (for_images, for_weight, for_bias) = options  # type: ignore[assignment]
    if not _is_plain(images, *options):
        return None
    gradient = _channels_last(gradient).contiguous()
    return (
        _for_images(gradient, images, weight, stride, padding) if for_images else None,
        _for_weight(gradient, images, weight, stride, padding) if for_weight else None,
        gradient.sum((0, 1, 2)) if for_bias else None,
    )


def _is_plain(images: Tensor, dilation: list[int], is_transposed: bool, _: Any, groups: int) -> bool:
    is_dense = set(dilation) == {1} and not is_transposed and groups == 1
    return is_dense and images.dim() == 4 and images.dtype is torch.float32 and images.nbytes <= MAX_BYTES


def _correlate(images: Tensor, kernels: Tensor, stride: list[int]) -> Tensor:
    """``[batch, rows, columns, outputs]``, from ``kernels`` ``[outputs, height, width, channels]``."""
    by_output = kernels.flatten(1).t().contiguous().view(kernels.shape[1], -1, len(kernels))
    return contract(_patches(images, kernels.shape[1:3], stride), by_output)


def _for_weight(gradient: Tensor, images: Tensor, weight: Tensor, stride: list[int], padding: list[int]) -> Tensor:
    """A product passes over its images many times, so it takes only as many as stay in the cache."""
    patches = _patches(_padded(_channels_last(images), padding), weight.shape[2:], stride)
    n_parts = min(math.ceil((images.nbytes + gradient.nbytes) / CACHE_BYTES), MAX_PARTS)
    parts = map(contract, patches.permute(3, 4, 0, 1, 2).chunk(n_parts, 2), gradient.chunk(n_parts))
    return functools.reduce(torch.add, parts).unflatten(1, (-1, weight.shape[1])).permute(3, 2, 0, 1)


def _for_images(gradient: Tensor, images: Tensor, weight: Tensor, stride: list[int], padding: list[int]) -> Tensor:
    """The image is cut into cells of one stride. Mirrored kernels then give all of a cell's pixels at once."""
    (outputs, channels, height, width), (down, across) = weight.shape, _pair(stride)
    reach = math.ceil(height / down), math.ceil(width / across)  # The cells that a kernel touches.
    kernels = _window(_channels_last(weight), (0, 0), (reach[0] * down, reach[1] * across))
    kernels = kernels.view(outputs, reach[0], down, reach[1], across, channels).permute(2, 4, 5, 1, 3, 0)
    mirrored = _mirrored(_mirrored(kernels, 3), 4).flatten(0, 2)
    cells = _correlate(_padded(gradient, [reach[0] - 1, reach[1] - 1]), mirrored, [1])
    pixels = cells.unflatten(3, (down, -1)).transpose(2, 3).reshape(len(cells), down * cells.shape[1], -1, channels)
    return _window(pixels, _pair(padding), images.shape[2:]).permute(0, 3, 1, 2)


def _patches(images: Tensor, size: Any, stride: list[int]) -> Tensor:
    """A view ``[batch, rows, columns, height, width × channels]``."""
    (down, across), channels = _pair(stride), images.shape[3]
    lines = images.contiguous().flatten(2).unfold(2, size[1] * channels, across * channels)
    return lines.unfold(1, size[0], down).transpose(3, 4)


def _padded(images: Tensor, padding: list[int]) -> Tensor:
    top, left = _pair(padding)
    return _window(images, (-top, -left), (images.shape[1] + 2 * top, images.shape[2] + 2 * left))


def _window(images: Tensor, corner: tuple[int, int], size: Any) -> Tensor:
    """A contiguous part of each image, with zeros where it reaches beyond the edge."""
    top, left = corner
    inside = images[:, max(top, 0) : top + size[0], max(left, 0) : left + size[1]]
    if inside.shape[1:3] == tuple(size):
        return inside.contiguous()
    window = images.new_zeros(len(images), *size, images.shape[3])
    window.narrow(1, max(-top, 0), inside.shape[1]).narrow(2, max(-left, 0), inside.shape[2]).copy_(inside)
    return window


def _mirrored(values: Tensor, dim: int) -> Tensor:
    return torch.cat(values.split(1, dim)[::-1], dim)


def _channels_last(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1)


def _pair(lengths: list[int]) -> tuple[int, int]:
    return lengths[0], lengths[-1]
