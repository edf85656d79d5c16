"""Machine code against torch, on inputs other than those it was recorded with."""

import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from sb3_ext.engine.native import Program, machine, record
from sb3_ext.engine.native.pace import Pace
from sb3_ext.engine.native.recording import CompileError
from sb3_ext.engine.native.steps import Call, Product
from sb3_ext.engine.native.writer import TYPES

LENGTHS = st.sampled_from([1, 2, 3, 7, 16, 17, 40, 64, 131])
SPECIAL = [88.5, 0.0, -0.0, 1e-20, -1e-4, 0.3, -5.0, 30.0, -100.0, 100.0, math.inf, -math.inf, math.nan]


def on_cpu(lanes):
    return machine.host()._replace(lanes=lanes, registers=32 if lanes == 16 else 16)


def assert_agrees(function, make_inputs, lanes=16, calls_torch=False, **tolerance):
    """Runs twice, since nothing may be left over from one call to the next."""
    examples = make_inputs()
    recording = record(lambda: list(function(*examples)), examples)
    assert any(isinstance(step, Call) for step in recording.steps) == calls_torch
    program = Program(recording, cpu=on_cpu(lanes))
    for _ in range(2):
        inputs = make_inputs()
        copies = [tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in inputs]
        expected = list(function(*copies))
        assert_close(program(inputs), expected, equal_nan=True, **{"atol": 1e-4, "rtol": 1e-4} | tolerance)
        assert_close(inputs, copies, equal_nan=True)


def matrix(rows, columns, is_turned):
    return torch.randn(columns, rows).t() if is_turned else torch.randn(rows, columns)


@settings(max_examples=60)
@given(LENGTHS, LENGTHS, LENGTHS, st.booleans(), st.booleans(), st.sampled_from([4, 8, 16]))
def test_products(rows, depth, columns, turns_left, turns_right, lanes):
    assert_agrees(
        lambda a, b: [a @ b], lambda: [matrix(rows, depth, turns_left), matrix(depth, columns, turns_right)], lanes
    )


@settings(max_examples=40)
@given(
    st.tuples(LENGTHS, LENGTHS, LENGTHS),
    st.permutations(range(3)),
    st.sets(st.integers(0, 2), min_size=1),
    st.sampled_from([4, 8, 16]),
)
def test_reductions_in_any_layout(shape, order, dims, lanes):
    def reduce(x, row):
        y, dim = x.permute(order) * row, min(dims)
        return y.mean(list(dims)), y.amax(list(dims), True), *y.min(dim), (y > 0).sum(dim), y.log_softmax(dim)

    assert_agrees(reduce, lambda: [torch.randn(shape), torch.randn(shape[order[-1]])], lanes)


@pytest.mark.parametrize(
    "function",
    [torch.exp, torch.tanh, torch.log, torch.sqrt, torch.relu, torch.sigmoid, torch.reciprocal, torch.abs, torch.neg],
    ids=lambda function: function.__name__,
)
def test_functions_to_the_last_digits_and_at_the_extremes(function):
    values = torch.cat([torch.tensor(SPECIAL), torch.linspace(-80, 80, 4001), torch.logspace(-9, 0, 200)])
    assert_agrees(lambda x: [function(x)], lambda: [values.clone()], atol=2e-38, rtol=1e-6)


def test_nan_reaches_the_result():
    def spread(x):
        return x.amax(0), x.clamp(-1, 1), torch.minimum(x, x * 0), x.isfinite(), x.argmax(0)

    assert_agrees(spread, lambda: [torch.tensor(SPECIAL)])


LOSSES = {
    "softmax": lambda x, at: x.softmax(1) * x,
    "huber": lambda x, at: F.smooth_l1_loss(x, x.detach().flip(0), reduction="none"),
    "squared error": lambda x, at: F.mse_loss(x, at.float().expand_as(x), reduction="none"),
    "gather": lambda x, at: x.log_softmax(1).gather(1, at),
    "max": lambda x, at: x.max(1).values.tanh(),
    "slices": lambda x, at: torch.cat([x[:, 1:4].relu(), x[:, 0, None] ** 2], 1),
    "masks": lambda x, at: x.masked_fill(F.one_hot(at[:, 0], 5).bool(), 3).double().clamp(max=0.5),
    "convolution": lambda x, at: F.conv2d(x[None, None].relu(), x[None, None, :2, :3]).exp(),
    "dilated convolution": lambda x, at: F.conv2d(x[None, None], x[None, None, :2, :3], dilation=2),
}


@pytest.mark.parametrize("name", LOSSES)
def test_gradients(name):
    def differentiate(x, at):
        loss = LOSSES[name](x, at).square().sum()
        return loss.detach(), *torch.autograd.grad(loss, x)

    def make_inputs():
        return [torch.randn(19, 5, requires_grad=True), torch.randint(5, (19, 1))]

    assert_agrees(differentiate, make_inputs, calls_torch=name in ("huber", "dilated convolution"))


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=25)
@given(
    st.sampled_from([(1, 1, 1), (2, 3, 5), (3, 16, 40)]),
    pairs(1, 5),
    pairs(1, 3),
    pairs(0, 2),
    pairs(0, 14),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
    st.sampled_from([4, 8, 16]),
)
def test_convolutions_and_their_gradients(counts, kernel, stride, padding, room, layout, lanes):
    batch, channels, outputs = counts

    def differentiate(*inputs):
        planes = F.conv2d(*inputs, stride, padding)
        return planes.detach(), *torch.autograd.grad(planes.square().mean(), inputs)

    def make_inputs():
        images = torch.randn(batch, channels, kernel[0] + room[0], kernel[1] + room[1]).to(memory_format=layout)
        parts = images, torch.randn(outputs, channels, *kernel), torch.randn(outputs)
        return [part.requires_grad_() for part in parts]

    assert_agrees(differentiate, make_inputs, lanes)


@pytest.mark.parametrize(("batch", "calls_torch"), [(7, False), (71, True)])
def test_a_large_batch_of_images_is_taken_in_parts_and_a_huge_one_by_torch(batch, calls_torch):
    def differentiate(images, weight):
        return torch.autograd.grad(F.conv2d(images, weight, stride=3).square().mean(), weight)

    def make_inputs():
        return [torch.randn(batch, 8, 50, 50), torch.randn(3, 8, 3, 3, requires_grad=True)]

    assert_agrees(differentiate, make_inputs, calls_torch=calls_torch)
    inputs = make_inputs()
    steps = record(lambda: list(differentiate(*inputs)), inputs).steps
    assert sum(isinstance(step, Product) for step in steps) == (0 if calls_torch else 1 + 3)


def test_writes_keep_their_order_when_views_overlap():
    def shift(x):
        x[1:].copy_(x[:-1] * 2)
        turned = x.t() + 1
        x.add_(turned)
        total = torch.zeros(20, 20)
        total[3].add_(x[4])
        return x.mul_(x[0].clone()), total

    assert_agrees(shift, lambda: [torch.randn(20, 20)])


def test_a_constant_is_fresh_for_the_steps_that_read_it_before_it_changes():
    def grow(x):
        state = torch.ones_like(x)
        state += torch.tanh(state * x)
        return [state]

    assert_agrees(grow, lambda: [torch.randn(4)])


def test_bytes_and_other_things_that_only_torch_gets_right():
    def mixed(x, y):
        return (
            x.amax(0),
            x.argmax(0),
            255.0 - x,
            x**2.0,
            torch.linspace(y.amin(), y.amax(), 4),
            torch.rsub(y, 1, alpha=2),
        )

    assert_agrees(mixed, lambda: [torch.randint(256, (30,), dtype=torch.uint8), torch.randn(5)], calls_torch=True)


@pytest.mark.parametrize(
    ("layer", "shapes"), [(F.linear, [(200, 300), (150, 300), (150,)]), (F.conv2d, [(7, 8, 15, 13), (20, 8, 3, 3)])]
)
def test_the_number_of_threads_changes_no_bit(layer, shapes):
    inputs = list(map(torch.randn, shapes))
    program = Program(record(lambda: [layer(*inputs).tanh().sum(0)], inputs), most_threads=3)
    alone = program(inputs)[0].clone()
    assert all(torch.equal(program(inputs)[0], alone) for _ in range(1000))


def test_the_pace_follows_how_busy_the_cores_are():
    now, used = [0.0], []
    pace = Pace(8, lambda: now[0])

    def work(costs, threads):
        used.append(threads)
        now[0] += costs[threads]

    for costs, best in (({1: 4, 2: 3, 4: 2, 8: 5}, 4), ({1: 4, 2: 300, 4: 500, 8: 900}, 1)):
        for _ in range(5000):
            pace.run(partial(work, costs))
        assert used[-1000:].count(best) > 950


@pytest.mark.parametrize("start", [0, 2, 5])
@pytest.mark.parametrize("is_input", [False, True])
def test_an_empty_slice_does_not_hide_its_tensor(start, is_input):
    def join(x):
        whole = x if is_input else x.exp()
        nothing = whole[:, start:start]
        tail = whole[1:] + 1
        return [tail, torch.cat([2 * nothing, whole], 1), nothing.sum(1)]

    assert_agrees(join, lambda: [torch.randn(4, 5)], calls_torch=True)


def test_tensors_made_from_python_numbers():
    def with_numbers(x):
        scaled = x * torch.tensor(2.0)
        scaled[0] = 7
        return [scaled, torch.tensor(1.0).add_(x[1, 1])]

    assert_agrees(with_numbers, lambda: [torch.randn(4, 3)])


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.tensor([x.std(), x.max()]),
        lambda x: x.new_tensor([x[0], 1.0]),
        lambda x: torch.Tensor([x[0], x[1]]),
        lambda x: torch.from_numpy(np.ones(2, np.float32)),
        lambda x: torch.from_numpy(np.ones((), np.float32)),
    ],
)
def test_a_tensor_whose_source_may_change_is_refused(make):
    x = torch.randn(2)
    with pytest.raises(CompileError):
        record(lambda: [x * make(x)], [x])


def test_a_view_of_an_unknown_tensor_is_refused():
    known, unknown = torch.randn(3), torch.randn(2, 3)
    with pytest.raises(CompileError, match="neither a parameter nor"):
        record(lambda: [known * unknown[0]], [known])


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_conversions(source):
    def convert(x):
        return [x.to(dtype).to(torch.float64) for dtype in TYPES]

    def levels():
        return [(torch.randperm(768) - 256 + torch.rand(768) / 2).to(source)]

    assert_agrees(convert, levels)
