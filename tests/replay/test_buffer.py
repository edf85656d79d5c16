from typing import NamedTuple

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext import CompactReplayBuffer, PrioritizedReplayBuffer
from sb3_ext.replay.frames import FrameStore
from tests.helpers import box

STACK = spaces.Box(0, 255, (3, 4, 10), np.uint8)
SPACE = spaces.Dict({"stack": STACK, "last": spaces.Box(0, 255, (40, 3), np.uint8), "index": spaces.Discrete(1000)})
EVENTS = ["go on"] * 4 + ["terminate", "time limit", "jump"]


class Step(NamedTuple):
    observation: dict
    following: dict
    action: int
    reward: float
    event: str
    cut_after: bool


def observe(frames, rng):
    """Few distinct frames, so that unrelated ones are often equal."""
    frames = [*frames[1:], np.full((4, 10), rng.integers(3), np.uint8)]
    stack = np.stack(frames)
    return frames, {"stack": stack, "last": stack.reshape(3, 40).T, "index": np.int64(rng.integers(1000))}


def play(events, cuts, rng):
    frames, observation = observe([np.zeros((4, 10), np.uint8)] * 3, rng)
    for event, cut in zip(events, cuts, strict=True):
        frames, following = observe(frames, rng)
        yield Step(observation, following, int(rng.integers(4)), float(rng.integers(-9, 9)), event, cut)
        observation = following
        if event != "go on":
            frames, observation = observe([np.zeros((4, 10), np.uint8)] * 3, rng)
            observation["index"] = (following["index"] + 1) % 1000


def add(buffer, steps):
    observations, following = ({key: np.array([step[side][key] for step in steps]) for key in SPACE} for side in (0, 1))
    dones = np.array([step.event in ("terminate", "time limit") for step in steps])
    infos = [{"TimeLimit.truncated": step.event == "time limit"} for step in steps]
    buffer.add(
        observations,
        following,
        np.array([step.action for step in steps]),
        np.array([step.reward for step in steps]),
        dones,
        infos,
    )


def window(history, start, n_steps):
    steps = [history[start]]
    while (
        len(steps) < n_steps
        and start + len(steps) < len(history)
        and steps[-1].event == "go on"
        and not steps[-1].cut_after
    ):
        steps.append(history[start + len(steps)])
    return steps


@given(
    data=st.data(),
    kind=st.sampled_from([CompactReplayBuffer, PrioritizedReplayBuffer]),
    n_envs=st.integers(1, 3),
    rows=st.integers(1, 9),
    n_steps=st.integers(1, 5),
    length=st.integers(1, 25),
)
def test_every_stored_window_matches_a_plain_loop(data, kind, n_envs, rows, n_steps, length):
    def draws(options):
        return data.draw(st.lists(st.sampled_from(options), min_size=length, max_size=length))

    def make():
        return kind(rows * n_envs, SPACE, spaces.Discrete(4), "cpu", n_envs, n_steps=n_steps, gamma=0.5)

    cuts, rng = draws([None] * 6 + ["cut", "reload"]), np.random.default_rng(length)
    histories = [list(play(draws(EVENTS), cuts, rng)) for _ in range(n_envs)]
    buffer = make()
    for steps in zip(*histories, strict=True):
        add(buffer, steps)
        if steps[0].cut_after == "cut":
            buffer.cut()
        elif steps[0].cut_after == "reload":
            state, buffer = buffer.state_dict(), make()
            buffer.load_state_dict(state)

    assert buffer.size() == min(rows, length)
    for env, history in enumerate(histories):
        for age in range(buffer.size()):
            steps = window(history, length - 1 - age, n_steps)
            indices = np.array([(buffer.pos - 1 - age) % rows * n_envs + env])
            sample, (inside, discounts) = buffer.transitions(indices), buffer.passed_through(indices)
            for key in SPACE:
                np.testing.assert_array_equal(sample.observations[key].squeeze(), steps[0].observation[key])
                np.testing.assert_array_equal(sample.next_observations[key].squeeze(), steps[-1].following[key])
            assert sample.actions.item() == steps[0].action
            assert sample.rewards.item() == sum(0.5**i * step.reward for i, step in enumerate(steps))
            assert sample.discounts.item() == 0.5 ** len(steps)
            assert sample.dones.item() == (steps[-1].event == "terminate")
            assert discounts[0].tolist() == [0.5**i * (i < len(steps)) for i in range(1, n_steps)]
            assert inside["index"][: len(steps) - 1, 0].tolist() == [step.observation["index"] for step in steps[1:]]


def counting_buffer(size, rewards, **kwargs):
    buffer = CompactReplayBuffer(size, box(1, bound=99), spaces.Discrete(2), "cpu", **kwargs)
    for step, reward in enumerate(rewards):
        buffer.add(np.array([[step]]), np.array([[step + 1]]), np.zeros(1), np.array([reward]), np.zeros(1), [{}])
    return buffer


def test_three_step_return():
    sample = counting_buffer(9, [1, 2, 4], n_steps=3, gamma=0.5).transitions([0])
    assert (sample.rewards.item(), sample.discounts.item(), sample.next_observations.item()) == (3, 0.125, 3)


def test_a_window_never_passes_the_write_head():
    sample = counting_buffer(6, range(8), n_steps=3, gamma=0.5).transitions([1])
    assert (sample.rewards.item(), sample.discounts.item()) == (7, 0.5)


def test_uniform_sampling_covers_the_filled_rows_evenly():
    samples = counting_buffer(100, range(5)).sample(20_000)
    np.testing.assert_allclose(np.bincount(samples.indices) / 20_000, [0.2] * 5, atol=0.015)
    assert (samples.weights == 1).all()


def test_sampling_nothing_is_an_error():
    with pytest.raises(ValueError, match="empty"):
        counting_buffer(5, []).sample(1)
    with pytest.raises(IndexError):
        counting_buffer(5, [1, 2]).transitions([2])


def test_a_million_atari_transitions_need_under_8_gb_and_nothing_before_the_first():
    buffer = PrioritizedReplayBuffer(2000, spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6), "cpu")
    assert buffer.nbytes < 2000 * 30
    rng = np.random.default_rng(0)
    for step in range(5000):
        if step % 40 == 0:
            stack = np.concatenate(
                [np.zeros((1, 3, 84, 84), np.uint8), rng.integers(256, size=(1, 1, 84, 84), dtype=np.uint8)], 1
            )
        following = np.concatenate([stack[:, 1:], rng.integers(256, size=(1, 1, 84, 84), dtype=np.uint8)], 1)
        buffer.add(stack, following, np.zeros(1), np.zeros(1), np.array([step % 40 == 39]), [{}])
        stack = following
    (store,) = buffer._stores.values()
    assert isinstance(store, FrameStore) and store.pool.nbytes / 2000 * 1e6 < 8e9
    assert 7.056e9 < buffer.nbytes / 2000 * 1e6 < 7.6e9


def test_an_observation_in_another_layout_is_refused():
    buffer, transposed = CompactReplayBuffer(9, STACK, spaces.Discrete(2), "cpu"), np.zeros((1, 4, 10, 3))
    with pytest.raises(ValueError, match=r"of shape \(3, 4, 10\)"):
        buffer.add(transposed, transposed, np.zeros(1), np.zeros(1), np.zeros(1), [{}])
