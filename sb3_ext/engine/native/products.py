"""Writes matrix products for fixed shapes. A network's fit in the cache, where a library's packing only costs time."""

import math
from contextlib import ExitStack
from itertools import product

import torch

from sb3_ext.engine.native.steps import Product, Transposition, View
from sb3_ext.engine.native.writer import Writer

FLOAT = torch.float32
# From so many multiplications, or elements moved, threads share the work.
LARGE_PRODUCT = 500_000
LARGE_TRANSPOSITION = 16_000
# So many sums must be under way to keep the multipliers busy.
PIPELINE_DEPTH = 8
MAX_ROWS = 12


def write_product(step: Product, lanes: int, registers: int) -> tuple[str, list[View], bool]:
    """The output is made in tiles that stay in registers. A tile at an edge overlaps its neighbour."""
    output, left, right = step
    *batch, height, width = output.shape
    depths, row_dim = right.shape[:-1], len(batch)
    writer = Writer(min(lanes, max(4, 2 ** math.ceil(math.log2(width)))))
    rows, vectors = _tile(height, math.ceil(width / writer.lanes), registers)
    columns = min(vectors * writer.lanes, width)
    masks = [None] * (vectors - 1) + [writer.lanes_below(columns - (vectors - 1) * writer.lanes, "0")]
    is_shared = math.prod([*output.shape, *depths]) >= LARGE_PRODUCT
    strides = [1] * row_dim + [rows]
    longest = max(range(row_dim + 1), key=lambda dim: output.shape[dim] / strides[dim])
    with ExitStack() as tiles:
        column = _at_most(writer, tiles.enter_context(writer.loop(width, columns)), width - columns)
        place = [
            tiles.enter_context(writer.loop(length, strides[dim], shared=is_shared and dim == longest))
            for dim, length in enumerate(output.shape[:-1])
        ]
        place[-1] = _at_most(writer, place[-1], height - rows)
        sums = [writer.constant(0, FLOAT)] * (rows * vectors)
        with ExitStack() as summed:
            inner = [summed.enter_context(writer.loop(depth, carried=sums)) for depth in depths]
            factors, line = _element(writer, 1, left, *place, *inner), _element(writer, 2, right, *inner, column)
            loaded = [
                writer.load(writer.address(line, FLOAT, (at, writer.lanes)), FLOAT, 1, mask)
                for at, mask in enumerate(masks)
            ]
            for down in range(rows):
                factor = writer.load(writer.address(factors, FLOAT, (down, left.strides[row_dim])), FLOAT, 0)
                for at, vector in enumerate(loaded, down * vectors):
                    sums[at] = writer.intrinsic("fmuladd", factor, vector, sums[at])
        corner = _element(writer, 0, output, *place, column)
        for total, (down, at) in zip(sums, product(range(rows), range(vectors)), strict=True):
            address = writer.address(corner, FLOAT, (down, output.strides[row_dim]), (at, writer.lanes))
            writer.store(total, address, 1, masks[at])
    return writer.text(), list(step), is_shared


def _tile(height: int, width: int, registers: int) -> tuple[int, int]:
    """The rows and vectors of the tile that covers ``height`` rows of ``width`` vectors soonest."""

    def cost(tile: tuple[int, int]) -> tuple[int, int]:
        rows, vectors = tile
        count = math.ceil(height / rows) * math.ceil(width / vectors)
        return count * (max(rows * vectors, PIPELINE_DEPTH) * 4 + rows + 2 * vectors), rows * vectors

    tiles = product(range(1, min(height, MAX_ROWS) + 1), range(1, min(width, registers) + 1))
    return min((tile for tile in tiles if (tile[0] + 1) * tile[1] < registers - 1), key=cost)


def write_transposition(step: Transposition, lanes: int) -> tuple[str, list[View], bool]:
    """In square tiles, each turned by interleaving the first half of its vectors with the second, again and again."""
    height, width = step.output.shape
    writer = Writer(min(lanes, max(4, 2 ** math.ceil(math.log2(min(height, width))))))
    side, half = writer.lanes, writer.lanes // 2
    rows, columns, is_shared = min(side, height), min(side, width), height * width >= LARGE_TRANSPOSITION
    with writer.loop(height, rows, shared=is_shared) as next_row, writer.loop(width, columns) as next_column:
        row, column = _at_most(writer, next_row, height - rows), _at_most(writer, next_column, width - columns)
        output, source = (_element(writer, number, view, row, column) for number, view in enumerate(step))
        starts = [writer.address(source, FLOAT, (at, step.source.strides[1])) for at in range(columns)]
        vectors = [writer.load(start, FLOAT, 1, writer.lanes_below(rows, "0")) for start in starts]
        vectors += vectors[:1] * (side - columns)
        orders = [[first + lane // 2 + lane % 2 * side for lane in range(side)] for first in (0, half)]
        for _ in range(int(math.log2(side))):
            vectors = [writer.shuffle(vectors[at], vectors[at + half], order) for at in range(half) for order in orders]
        for at in range(rows):
            writer.store(
                vectors[at],
                writer.address(output, FLOAT, (at, step.output.strides[0])),
                1,
                writer.lanes_below(columns, "0"),
            )
    return writer.text(), list(step), is_shared


def _at_most(writer: Writer, index: str, limit: int) -> str:
    return writer.scalar(f"call i64 @llvm.smin.i64(i64 {index}, i64 {limit})")


def _element(writer: Writer, pointer: int, view: View, *indices: str) -> str:
    return writer.address(f"%p{pointer}", FLOAT, *zip(indices, view.strides, strict=True))
