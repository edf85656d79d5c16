import base64
import errno
import json
import pickle
import subprocess
import sys
import zipfile
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_ext import DoubleDQN, DuelingDQN, ModularDQN, PrioritizedDQN, PrioritizedSAC, PrioritizedTD3, Rainbow, SoftDQN
from tests.helpers import (
    ALL,
    DISTINCT,
    OFF_POLICY,
    NormalizingExtractor,
    RandomEnv,
    all_transitions,
    box,
    each,
    quick,
    vec_env,
    weights,
)


class Touch:
    """Unpickling this creates a file, which shows whether a load ran code."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = json.dumps(change(json.loads(members[member])))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.fixture
def saved(tmp_path):
    quick(ModularDQN).learn(20).save(tmp_path / "model")
    return tmp_path / "model.zip"


@each(ALL)
def test_an_ordinary_model_holds_no_pickle_and_keeps_sb3s_layout(algorithm, tmp_path):
    model = quick(algorithm, learning_rate=lambda left: 1e-3 * left**2).learn(20)
    model.save(tmp_path / "model")
    assert b":serialized:" not in zipfile.ZipFile(tmp_path / "model.zip").read("data")
    data, parameters, _ = load_from_zip_file(tmp_path / "model", device="cpu")
    assert data["gamma"] == model.gamma and parameters.keys() == model.get_parameters().keys()
    assert algorithm.load(tmp_path / "model").lr_schedule(0.4321) == pytest.approx(1e-3 * 0.4321**2, rel=1e-5)

    other = quick(algorithm, seed=1)
    other.set_parameters(tmp_path / "model")
    assert torch.equal(weights(other), weights(model))


@each(DISTINCT)
def test_load_takes_what_the_zoos_enjoy_passes(algorithm, tmp_path):
    quick(algorithm).save(tmp_path / "model")
    custom = {"learning_rate": 0.0, "lr_schedule": lambda _: 0.0, "clip_range": lambda _: 0.0}
    assert algorithm.load(tmp_path / "model", custom_objects=custom, seed=3).lr_schedule(1) == 0


def test_a_pickled_entry_needs_trust_and_says_so(saved, tmp_path):
    entry = {":type:": "Touch", ":serialized:": base64.b64encode(pickle.dumps(Touch(tmp_path / "ran"))).decode()}
    rewrite(saved, "data", lambda data: data | {"notes": entry})
    with pytest.raises(ValueError, match=r"entry 'notes'.*trusted=True"):
        ModularDQN.load(saved)
    assert ModularDQN.load(saved, custom_objects={"notes": 1}).notes == 1
    assert not (tmp_path / "ran").exists()
    ModularDQN.load(saved, trusted=True).notes.close()
    assert (tmp_path / "ran").exists()


def test_an_attribute_with_no_plain_form_survives_a_trusted_load(tmp_path):
    model = quick(ModularDQN)
    model.notes = {"phase": complex(1, 2)}
    model.save(tmp_path / "model")
    assert ModularDQN.load(tmp_path / "model", trusted=True).notes == model.notes


@pytest.mark.parametrize("name", ["builtins:dict", "builtins:print", "torch.optim:SGD"])
def test_a_class_of_the_wrong_kind_is_refused(saved, name):
    named = {"features_extractor_class": {":plain:": "class", "name": name}}
    rewrite(saved, "data", lambda data: data | {"policy_kwargs": named})
    with pytest.raises(ValueError, match="where a subclass of BaseFeaturesExtractor belongs"):
        ModularDQN.load(saved)


def test_a_custom_class_loads_in_a_new_process_only_once_imported(tmp_path):
    policy_kwargs = {"features_extractor_class": NormalizingExtractor, "optimizer_class": torch.optim.RMSprop}
    quick(ModularDQN, policy_kwargs=policy_kwargs).learn(20).save(tmp_path / "model")
    script = f"""
import sys, sb3_ext
try:
    sb3_ext.ModularDQN.load({str(tmp_path / "model")!r})
except ValueError as error:
    print(error, "tests.helpers" in sys.modules)
import tests.helpers
print(type(sb3_ext.ModularDQN.load({str(tmp_path / "model")!r}).q_net.features_extractor).__name__)
"""
    refusal, loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "'policy_kwargs'" in refusal and "import tests.helpers first" in refusal and refusal.endswith("False")
    assert loaded == "NormalizingExtractor"


@pytest.mark.parametrize("kind", [NormalActionNoise, OrnsteinUhlenbeckActionNoise])
def test_action_noise_is_stored_as_its_parameters(kind, tmp_path):
    noise = kind(np.array([0.1, 0.2]), np.array([0.3, 0.4]))
    quick(PrioritizedTD3, vec_env(PrioritizedTD3, 2), action_noise=noise).learn(20).save(tmp_path / "model")
    loaded = PrioritizedTD3.load(tmp_path / "model", vec_env(PrioritizedTD3, 3)).learn(20)
    assert repr(loaded.action_noise.base_noise) == repr(noise)


def test_a_related_class_loads_a_file_rightly_or_not_at_all(tmp_path):
    quick(Rainbow).save(tmp_path / "rainbow")
    assert ModularDQN.load(tmp_path / "rainbow").distribution == "categorical"
    for other in (DoubleDQN, PrioritizedSAC):
        with pytest.raises(ValueError, match=f"holds a Rainbow, not a {other.__name__}"):
            other.load(tmp_path / "rainbow")


def test_load_refuses_a_misspelt_keyword_and_a_change_of_network(tmp_path):
    quick(DuelingDQN).save(tmp_path / "model")
    with pytest.raises(ValueError, match="no setting 'gama'. Did you mean 'gamma'"):
        DuelingDQN.load(tmp_path / "model", gama=0.5)
    with pytest.raises(ValueError, match="dueling shapes the saved network"):
        DuelingDQN.load(tmp_path / "model", dueling="mean")
    assert DuelingDQN.load(tmp_path / "model", dueling="MAX", double=True).double


@each([SoftDQN, PrioritizedSAC])
def test_a_tuned_temperature_is_kept_and_can_be_fixed_at_load(algorithm, tmp_path):
    model = quick(algorithm).learn(30)
    model.save(tmp_path / "model")
    assert algorithm.load(tmp_path / "model").log_ent_coef == model.log_ent_coef != quick(algorithm).log_ent_coef
    fixed = algorithm.load(tmp_path / "model", vec_env(algorithm), ent_coef=0.25).learn(20, log_interval=None)
    assert fixed.logger.name_to_value["train/ent_coef"] == 0.25


def test_a_stock_dqn_warm_starts_ours(tmp_path):
    stock = DQN("MlpPolicy", vec_env(ModularDQN), learning_starts=0, device="cpu").learn(20)
    stock.save(tmp_path / "stock")
    with pytest.raises(ValueError, match=r"not saved by sb3_ext.*set_parameters"):
        ModularDQN.load(tmp_path / "stock")
    model = quick(DoubleDQN, policy_kwargs={"net_arch": [64, 64]})
    model.set_parameters(tmp_path / "stock")
    assert torch.equal(weights(model), weights(stock))
    model.learn(12)
    assert model.policy.optimizer.state_dict()["state"][0]["step"] == 5 + 1


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data.replace(b"gamma", b"gamme")]
)
def test_a_damaged_file_is_called_damaged(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match="is damaged"):
        ModularDQN.load(saved)


def test_a_newer_format_is_refused(saved, tmp_path):
    model = quick(ModularDQN).learn(10)
    model.save_replay_buffer(tmp_path / "buffer")
    for path, load in ((saved, ModularDQN.load), (tmp_path / "buffer.pkl", model.load_replay_buffer)):
        rewrite(path, "_sb3_ext_formats", lambda formats: dict.fromkeys(formats, 99))
        with pytest.raises(ValueError, match="version 99.*Upgrade sb3_ext"):
            load(path)


@each(DISTINCT)
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(algorithm, failure, tmp_path, monkeypatch):
    model = quick(algorithm).learn(10)
    saves = [model.save] + ([model.save_replay_buffer] if algorithm in OFF_POLICY else [])
    for save in saves:
        save(tmp_path / "file")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def fail(*_):
        raise failure

    monkeypatch.setattr("os.fsync", fail)
    model.learn(10)
    for save in saves:
        with pytest.raises(type(failure)):
            save(tmp_path / "file")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@each([algorithm for algorithm in DISTINCT if algorithm in OFF_POLICY])
def test_a_replay_buffer_comes_back_whole_and_only_its_filled_rows_are_saved(algorithm, tmp_path):
    model = quick(algorithm, vec_env(algorithm, 2), buffer_size=1_000_000).learn(40)
    model.save_replay_buffer(tmp_path / "buffer")
    assert (tmp_path / "buffer.pkl").stat().st_size < 20_000
    other = quick(algorithm, vec_env(algorithm, 2))
    other.load_replay_buffer(tmp_path / "buffer")
    torch.testing.assert_close(all_transitions(other), all_transitions(model))
    if model.prioritized:
        np.testing.assert_array_equal(other.replay_buffer.probabilities(), model.replay_buffer.probabilities())


def test_a_replay_buffer_that_does_not_fit_the_model_is_refused_by_name(tmp_path):
    quick(PrioritizedDQN).learn(40).save_replay_buffer(tmp_path / "buffer")
    others = {
        "n_envs is 1, but this model's is 2": quick(PrioritizedDQN, vec_env(PrioritizedDQN, 2)),
        "action_space": quick(PrioritizedDQN, vec_env(PrioritizedDQN, action_space=spaces.Discrete(2))),
        "holds 40 transitions, but buffer_size is 10": quick(PrioritizedDQN, buffer_size=10),
        "class is CompactReplayBuffer": quick(ModularDQN, replay_buffer_class=ReplayBuffer),
    }
    for message, model in others.items():
        with pytest.raises(ValueError, match=message):
            model.learn(8).load_replay_buffer(tmp_path / "buffer")
        assert model.replay_buffer.size() > 0


def test_sb3s_buffer_classes_are_saved_as_plain_data_and_follow_the_models_gamma(tmp_path):
    model = quick(ModularDQN, replay_buffer_class=NStepReplayBuffer, n_steps=3).learn(40)
    model.save_replay_buffer(tmp_path / "buffer")
    other = quick(ModularDQN, replay_buffer_class=NStepReplayBuffer, n_steps=2, gamma=0.5)
    other.load_replay_buffer(tmp_path / "buffer")
    np.testing.assert_array_equal(other.replay_buffer.observations, model.replay_buffer.observations)
    assert other.replay_buffer.sample(50).discounts.min() == 0.25


def test_a_buffer_pickled_by_sb3_needs_trust(tmp_path):
    stock = DQN("MlpPolicy", vec_env(ModularDQN, 2, truncates=True), buffer_size=30).learn(48)
    stock.save_replay_buffer(tmp_path / "buffer")
    model = quick(PrioritizedDQN, vec_env(ModularDQN, 2))
    with pytest.raises(ValueError, match="trusted=True"):
        model.load_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer", trusted=True)
    oldest_first = np.roll(stock.replay_buffer.next_observations, -stock.replay_buffer.pos, 0)
    np.testing.assert_array_equal(model.replay_buffer.next_observations, oldest_first)
    assert not all_transitions(model).dones.any()


class Configurable(FlattenExtractor):
    def __init__(self, observation_space, **options):
        super().__init__(observation_space)


def test_everyday_values_come_back_without_trust(tmp_path):
    options = {
        "path": tmp_path,
        "dtypes": (torch.float16, np.float32, np.dtype("uint8")),
        "device": torch.device("cpu"),
    }
    options |= {"size": torch.Size([2, 3]), "part": slice(1, None, 2), "names": {"a"}, "by_index": {1: torch.nn.ELU}}
    policy_kwargs = {"features_extractor_class": Configurable, "features_extractor_kwargs": options}
    policy_kwargs |= {
        "activation_fn": partial(torch.nn.ELU, 2.0),
        "optimizer_class": partial(torch.optim.AdamW, eps=0.1),
    }
    quick(ModularDQN, policy_kwargs=policy_kwargs, tensorboard_log=tmp_path).save(tmp_path / "model")
    loaded = ModularDQN.load(tmp_path / "model")
    assert loaded.policy_kwargs["features_extractor_kwargs"] == options and loaded.tensorboard_log == tmp_path
    assert loaded.q_net.q_net[1].alpha == 2 and loaded.policy.optimizer.defaults["eps"] == 0.1


def test_the_kind_of_a_class_is_checked_however_the_file_spells_it(saved):
    linear = {":plain:": "class", "name": "torch.nn.modules.linear:Linear"}
    partial_linear = {":plain:": "partial", "class": linear, "arguments": [], "keywords": {}}
    for spelling in ({":plain:": "dict", "pairs": [["optimizer_class", linear]]}, {"optimizer_class": partial_linear}):
        rewrite(saved, "data", lambda data, spelling=spelling: data | {"policy_kwargs": spelling})
        with pytest.raises(ValueError, match="where a subclass of Optimizer belongs"):
            ModularDQN.load(saved)


class Decaying:
    def __init__(self):
        self.rate = 1e-3

    def __call__(self, progress_remaining):
        self.rate *= 0.99
        return self.rate


@each(DISTINCT)
def test_saving_does_not_advance_a_schedule_with_state(algorithm, tmp_path):
    model = quick(algorithm, learning_rate=Decaying()).learn(20)
    rate = model.learning_rate.rate
    with pytest.warns(match="keeps state"):
        model.save(tmp_path / "model")
    assert model.learning_rate.rate == rate
    assert algorithm.load(tmp_path / "model").lr_schedule(0.5) == pytest.approx(0.99 * rate)
    assert algorithm.load(tmp_path / "model", trusted=True).learning_rate.rate == pytest.approx(rate, rel=0.05)


@each(OFF_POLICY)
def test_a_model_file_can_include_the_replay_buffer(algorithm, tmp_path):
    model = quick(algorithm).learn(20)
    model.save(tmp_path / "model", include=["replay_buffer"])
    loaded = algorithm.load(tmp_path / "model", device="cpu")
    torch.testing.assert_close(all_transitions(loaded), all_transitions(model))


def test_a_replay_buffer_loads_into_a_model_that_dropped_its_own(tmp_path):
    model = quick(Rainbow).learn(20)
    model.save_replay_buffer(tmp_path / "buffer")
    model.replay_buffer = None
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer.size() == 20


def test_an_object_in_the_episode_log_is_dropped_rather_than_run(tmp_path):
    model = quick(ModularDQN).learn(20)
    model.ep_info_buffer.append({"r": 1.5, "l": 2, "simulator": Touch(tmp_path / "touched")})
    model.save(tmp_path / "model")
    assert ModularDQN.load(tmp_path / "model").ep_info_buffer[-1]["r"] == 1.5
    assert not (tmp_path / "touched").exists()


def test_a_command_can_be_told_to_trust_a_file(tmp_path, monkeypatch):
    quick(ModularDQN, policy_kwargs={"activation_fn": lambda: torch.nn.ELU()}).save(tmp_path / "model")
    with pytest.raises(ValueError, match="SB3_EXT_TRUSTED=1"):
        ModularDQN.load(tmp_path / "model")
    monkeypatch.setenv("SB3_EXT_TRUSTED", "1")
    assert type(ModularDQN.load(tmp_path / "model").q_net.q_net[1]) is torch.nn.ELU


@pytest.mark.parametrize("net_arch", [[30_000, 30_000], [1] * 100_000], ids=["wide", "deep"])
def test_a_small_file_cannot_ask_for_a_huge_network(saved, net_arch):
    quick(ModularDQN, policy_kwargs={"net_arch": [1234]}).save(saved)
    rewrite(saved, "data", lambda data: json.loads(json.dumps(data).replace("[1234]", str(net_arch))))
    with pytest.raises(ValueError, match="far larger than the weights"):
        ModularDQN.load(saved)


def test_a_small_file_cannot_ask_for_a_huge_space(saved):
    quick(ModularDQN, RandomEnv(box(1234))).save(saved)
    rewrite(saved, "data", lambda data: json.loads(json.dumps(data).replace("[1234]", "[400000000]")))
    with pytest.raises(ValueError, match="limit"):
        ModularDQN.load(saved)


def test_saving_leaves_a_schedule_that_writes_to_a_file_alone(tmp_path):
    with (tmp_path / "rates").open("w") as log:
        decaying = Decaying()
        model = quick(ModularDQN, learning_rate=lambda left: print(left, file=log) or decaying(left))
        before = decaying.rate, log.tell()
        with pytest.warns(match="keeps state"):
            model.save(tmp_path / "model")
        assert (decaying.rate, log.tell()) == before
