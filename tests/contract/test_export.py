"""The exported file acts as deterministic ``predict`` does."""

import importlib.util
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext import (
    DistributionalDQN,
    DuelingDQN,
    ImpalaCNN,
    MotionCNN,
    PooledCNN,
    PPOPenalty,
    PrioritizedSAC,
    Rainbow,
    SoftQLearning,
)
from sb3_ext.cli import export
from tests.helpers import ALL, CONTINUOUS, MaskedEnv, box, each, quick, vec_env

ODD_BOX = spaces.Box(np.float32([10, -3]), np.float32([500, -1]))
ODD_UNITS = spaces.Box(100, 9000, (3,))
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
slow = pytest.mark.slow


def samples(space, rows):
    space.seed(0)
    if isinstance(space, spaces.Dict):
        return {key: samples(part, rows) for key, part in space.items()}
    return np.array([space.sample() for _ in range(rows)])


def run(path, observations, **others):
    inputs = observations if isinstance(observations, dict) else {"observation": observations}
    return onnxruntime.InferenceSession(path).run(None, inputs | others)[0]


def trained(algorithm, settings=None, **spaces):
    return quick(algorithm, vec_env(algorithm, **spaces), "auto", **settings or {}).learn(30)


def assert_agrees(model, path, space, **options):
    # Its climb to the best action takes differences of nearby Q, which magnifies their rounding.
    tolerance = 1e-3 if isinstance(model, SoftQLearning) else 2e-5
    for rows in (1, 33):
        observations = samples(space, rows)
        expected, actions = model.predict(observations, deterministic=True, **options)[0], run(path, observations)
        assert (actions.shape, actions.dtype) == (expected.shape, expected.dtype)
        width = np.subtract(*(getattr(model.action_space, *end) for end in (("high", 1), ("low", 0))))
        np.testing.assert_allclose(actions / width, expected / width, atol=tolerance)


@each([pytest.param(algorithm, marks=[] if algorithm in (Rainbow, PPOPenalty) else slow) for algorithm in ALL])
def test_every_algorithm(algorithm, tmp_path):
    actions = ODD_BOX if algorithm in (*CONTINUOUS, PPOPenalty) else spaces.Discrete(4, start=-1)
    model = trained(algorithm, observation_space=ODD_UNITS, action_space=actions)
    assert_agrees(model, model.export(tmp_path / "policy.onnx"), ODD_UNITS)


@slow
@each([DuelingDQN, PPOPenalty])
@pytest.mark.parametrize(
    "space",
    [IMAGE, spaces.Discrete(5), spaces.Dict(view=IMAGE, level=spaces.MultiDiscrete([2, 3]), x=ODD_UNITS)],
    ids=["image", "Discrete", "Dict"],
)
def test_raw_observations_after_loading(algorithm, space, tmp_path):
    trained(algorithm, observation_space=space).save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model")
    assert_agrees(model, model.export(tmp_path / "policy"), space)


@slow
@pytest.mark.parametrize("encoder", [ImpalaCNN, MotionCNN, PooledCNN])
def test_our_encoders(encoder, tmp_path):
    frames = spaces.Box(0, 255, (15, 18, 2), np.uint8)
    settings = {"policy_kwargs": {"features_extractor_class": encoder}}
    model = quick(PPOPenalty, vec_env(PPOPenalty, observation_space=frames, action_space=ODD_BOX), **settings).learn(8)
    assert_agrees(model, model.export(tmp_path / "policy.onnx"), frames)


@each([Rainbow, pytest.param(PPOPenalty, marks=slow)])
@pytest.mark.parametrize(
    "space", [pytest.param(spaces.MultiBinary(3), marks=slow), spaces.MultiDiscrete([6, 5, 7])], ids=str
)
def test_masks_are_an_input(algorithm, space, tmp_path):
    model, env = trained(algorithm, kind=MaskedEnv, action_space=space), MaskedEnv(space)
    observations = samples(env.observation_space, 33)
    masks = env.legal_at(observations)
    actions = run(model.export(tmp_path / "policy.onnx"), observations, action_masks=masks)
    np.testing.assert_array_equal(actions, model.predict(observations, deterministic=True, action_masks=masks)[0])


@slow
@pytest.mark.parametrize("distribution", ["categorical", "quantile", "implicit"])
def test_risk(distribution, tmp_path):
    model = trained(DistributionalDQN, {"distribution": distribution})
    assert_agrees(model, model.export(tmp_path / "policy.onnx", risk=0.2), box(3), risk=0.2)


def test_the_statistics_of_vec_normalize_are_inside_or_asked_for(tmp_path):
    env = VecNormalize(vec_env(PrioritizedSAC, observation_space=ODD_UNITS))
    model, observations = quick(PrioritizedSAC, env).learn(30), samples(ODD_UNITS, 9)
    expected, _ = model.predict(env.normalize_obs(observations), deterministic=True)
    np.testing.assert_allclose(run(model.export(tmp_path / "policy"), observations), expected, atol=1e-5)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="vec_normalize="):
        PrioritizedSAC.load(tmp_path / "model").export(tmp_path / "policy")


def test_the_command_writes_a_file_that_needs_no_torch(tmp_path, monkeypatch):
    model = trained(DuelingDQN)
    model.save(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    assert export.main(["model.zip"]) == 0
    script = (
        "import sys; sys.modules['torch'] = None; import numpy, onnxruntime;"
        "print(onnxruntime.InferenceSession('model.onnx').run(None, {'observation': numpy.ones((1, 3), 'f')})[0][0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert int(printed) == model.predict(np.ones(3, np.float32), deterministic=True)[0]


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    model, find = quick(DuelingDQN), importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "onnxscript" else find(name))
    with pytest.raises(ImportError, match="pip install onnxscript"):
        model.export(tmp_path / "policy.onnx")


def test_a_saved_model_is_never_overwritten(tmp_path):
    with pytest.raises(ValueError, match="policy.onnx"):
        quick(DuelingDQN).export(tmp_path / "model.zip")
