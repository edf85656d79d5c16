import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch.testing import assert_close

from sb3_ext import (
    REINFORCE,
    CompileError,
    ModularDQN,
    MotionCNN,
    NonFiniteError,
    PooledCNN,
    PPOPenalty,
    PrioritizedSAC,
    PrioritizedTD3,
    QActorCritic,
    Rainbow,
    SoftDQN,
)
from sb3_ext.engine import learner
from tests.helpers import ALL, Calling, MaskedEnv, NormalizingExtractor, box, each, quick, vec_env, weights, write_log

# Adam would blow rounding errors up to full steps where a gradient is nearly zero.
STEADY = {"net_arch": [8], "optimizer_kwargs": {"eps": 1e-3}}


def assert_compiled_agrees(algorithm, env=None, steps=56, **settings):
    settings = {"learning_rate": "lin_0.01", "policy_kwargs": STEADY} | settings
    eager, compiled = (
        quick(algorithm, vec_env(algorithm, **env or {}), compile=mode, **settings) for mode in (False, True)
    )
    before = weights(eager)
    for model in (eager, compiled):
        model.learn(steps, log_interval=None)
    assert compiled._learner.is_compiled and not eager._learner.is_compiled
    assert (weights(eager) - before).abs().max() > 0.01
    assert_close(weights(compiled), weights(eager), atol=1e-4, rtol=1e-4)
    assert compiled.logger.name_to_value == pytest.approx(eager.logger.name_to_value, rel=2e-3, abs=1e-4)
    return eager, compiled


def assert_changes_take_effect_in_both(eager, compiled, folder):
    donor = quick(ModularDQN, seed=5, policy_kwargs=eager.policy_kwargs).learn(30)

    def edit(model):
        with torch.no_grad():
            model.q_net.q_net[0].weight.mul_(-2)
        model.q_net_target.q_net[0].bias.data = torch.ones(8)

    def change_settings(model):
        model.max_grad_norm, model.lr_schedule = 0.01, lambda _: 0.03

    for change in (edit, lambda model: model.set_parameters(donor.get_parameters()), change_settings):
        for model in (eager, compiled):
            change(model)
            model._current_progress_remaining = 1
            model.train(3)
        assert_close(weights(compiled), weights(eager), atol=1e-4, rtol=1e-4)

    eager.save(folder / "eager"), compiled.save(folder / "compiled")
    crossed = [
        ModularDQN.load(folder / name, vec_env(ModularDQN), compile=mode, device="cpu").learn(20)
        for name, mode in (("eager", True), ("compiled", False))
    ]
    assert crossed[0]._learner.is_compiled
    assert_close(*map(weights, crossed), atol=1e-4, rtol=1e-4)


@each(ALL)
def test_every_algorithm_traces_to_the_same_update(algorithm):
    _, compiled = assert_compiled_agrees(algorithm)
    assert len(compiled._learner._compiled.graphs) == (2 if algorithm is PrioritizedTD3 else 1)


VARIANTS = {
    "munchausen IQN": (Rainbow, {"munchausen": True, "distribution": "implicit", "dueling": "max", "n_quantiles": 4}),
    "scheduled temperature": (SoftDQN, {"ent_coef": "lin_1", "distribution": "categorical", "n_steps": 2}),
    "Dict": (
        ModularDQN,
        {
            "policy": "MultiInputPolicy",
            "env": {
                "observation_space": spaces.Dict(
                    {"a": box(2), "b": spaces.Discrete(3), "c": spaces.MultiDiscrete([2, 3])}
                )
            },
        },
    ),
    "grid": (ModularDQN, {"policy": "CnnPolicy", "env": {"observation_space": spaces.Box(0, 1, (5, 5, 2), bool)}}),
    **{
        encoder.__name__: (
            ModularDQN,
            {
                "policy": "CnnPolicy",
                "env": {"observation_space": spaces.Box(0, 1, shape, bool)},
                "policy_kwargs": STEADY
                | {
                    "features_extractor_class": encoder,
                    "features_extractor_kwargs": {"channels_first": encoder is MotionCNN},
                },
                "learning_rate": "lin_0.003",
            },
        )
        for encoder, shape in ((MotionCNN, (2, 17, 22)), (PooledCNN, (5, 5, 2)))
    },
    "batch norm": (ModularDQN, {"policy_kwargs": STEADY | {"features_extractor_class": NormalizingExtractor}}),
    "gSDE SAC": (PrioritizedSAC, {"use_sde": True, "ent_coef": 0.2}),
    "PPO extras": (
        PPOPenalty,
        {"env": {"action_space": box(2)}, "use_sde": True, "clip_range_vf": "lin_0.2", "ent_coef": "lin_0.1"},
    ),
    "bits": (QActorCritic, {"env": {"action_space": spaces.MultiBinary(3)}}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_options_trace_to_the_same_update_in_one_graph(variant):
    algorithm, settings = VARIANTS[variant]
    _, compiled = assert_compiled_agrees(algorithm, **settings)
    assert len(compiled._learner._compiled.graphs) == 1


def test_edits_and_reloads_reach_a_traced_step(tmp_path):
    assert_changes_take_effect_in_both(*assert_compiled_agrees(ModularDQN), tmp_path)


def test_freezing_a_layer_reaches_a_traced_step():
    model = quick(ModularDQN, compile=True).learn(20)
    layer = model.q_net.q_net[0].requires_grad_(False)
    before = layer.weight.clone()
    model.train(2)
    assert torch.equal(layer.weight, before)
    layer.requires_grad_(True)
    model.train(1)
    assert not torch.equal(layer.weight, before)


class ThroughNumpy(FlattenExtractor):
    def forward(self, observations):
        return observations * float(observations.numpy().max())


class Branching(FlattenExtractor):
    def forward(self, observations):
        return observations if observations.sum() > 0 else -observations


class Counting(FlattenExtractor):
    calls = 0

    def forward(self, observations):
        self.calls += 1
        return observations * min(self.calls / 100, 1)


class Unregistered(FlattenExtractor):
    scale = torch.ones(3)

    def forward(self, observations):
        return observations * self.scale


class Rebinding(FlattenExtractor):
    def __init__(self, space):
        super().__init__(space)
        self.register_buffer("mean", torch.zeros(3))

    def forward(self, observations):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * observations.mean(0)
        return observations - self.mean


@pytest.mark.parametrize(
    "policy_kwargs",
    [{"features_extractor_class": kind} for kind in (ThroughNumpy, Branching, Counting, Unregistered, Rebinding)]
    + [{"optimizer_class": torch.optim.RMSprop}],
    ids=lambda kwargs: next(iter(kwargs.values())).__name__,
)
def test_what_cannot_be_traced_runs_eagerly_and_says_so_once(policy_kwargs, monkeypatch):
    with pytest.raises(CompileError, match="compile=True, but"):
        quick(ModularDQN, policy_kwargs=policy_kwargs, compile=True).learn(20)
    monkeypatch.setattr(learner, "COMPILE_SECONDS", 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = quick(ModularDQN, policy_kwargs=policy_kwargs).learn(20).learn(20)
    assert len([warning for warning in caught if "runs eagerly" in str(warning.message)]) == 1
    if Counting not in policy_kwargs.values():
        assert torch.equal(
            weights(model), weights(quick(ModularDQN, policy_kwargs=policy_kwargs, compile=False).learn(20).learn(20))
        )


def test_auto_compiles_only_a_run_that_repays_it():
    def stop(scope, _):
        return scope["self"].num_timesteps < 20

    assert not quick(ModularDQN).learn(1000, stop)._learner.is_compiled
    assert quick(ModularDQN).learn(50_000, stop)._learner.is_compiled


@each([Rainbow, PrioritizedSAC])
def test_compiled_code_agrees_on_large_products(algorithm):
    # With this many actions, SAC's two output layers are large products whose gradients are added.
    env = {"action_space": box(100)} if algorithm is PrioritizedSAC else {}
    policy_kwargs = {"net_arch": [200, 150], "activation_fn": torch.nn.Tanh, "optimizer_kwargs": {"eps": 0.1}}
    assert_compiled_agrees(algorithm, env, steps=40, batch_size=160, policy_kwargs=policy_kwargs)


def test_compiled_code_follows_edits_and_stops_at_nan(tmp_path):
    eager, compiled = assert_compiled_agrees(ModularDQN)
    assert_changes_take_effect_in_both(eager, compiled, tmp_path)
    before = weights(compiled)
    compiled.replay_buffer.rewards[:] = np.nan
    with pytest.raises(NonFiniteError):
        compiled.train(3)
    assert torch.equal(weights(compiled), before)


def test_auto_leaves_a_custom_network_eager_even_if_it_traces(monkeypatch):
    monkeypatch.setattr(learner, "COMPILE_SECONDS", 0)
    with pytest.warns(UserWarning, match="Python state of NormalizingExtractor.*compile=True"):
        model = quick(ModularDQN, policy_kwargs={"features_extractor_class": NormalizingExtractor}).learn(20)
    assert not model._learner.is_compiled


def test_a_gradient_hook_is_not_skipped_silently():
    model = quick(ModularDQN, compile=True).learn(20)
    model.q_net.q_net[0].weight.register_hook(lambda gradient: gradient)
    with pytest.raises(CompileError, match="hooks"):
        model.learn(20)


def test_a_plain_subclass_compiles_as_its_parent(monkeypatch):
    class Mine(ModularDQN):
        pass

    monkeypatch.setattr(learner, "COMPILE_SECONDS", 0)
    assert quick(Mine).learn(30)._learner.is_compiled


@pytest.mark.parametrize(
    ("algorithm", "space", "settings"),
    [
        (Rainbow, spaces.Discrete(4), {}),
        (SoftDQN, spaces.MultiDiscrete([2, 3]), {"ent_coef": "auto", "dueling": "max"}),
        (ModularDQN, spaces.MultiDiscrete([2, 3]), {"branching": True, "munchausen": True, "n_steps": 3}),
        *((algorithm, spaces.MultiDiscrete([2, 3]), {}) for algorithm in (PPOPenalty, QActorCritic, REINFORCE)),
    ],
)
def test_masks_and_branches(algorithm, space, settings):
    assert_compiled_agrees(algorithm, {"kind": MaskedEnv, "action_space": space, "truncates": True}, **settings)


def test_offline_learning():
    settings = {"learning_rate": 0.01, "policy_kwargs": STEADY}
    eager, compiled = (quick(Rainbow, MaskedEnv(), compile=mode, **settings) for mode in (False, True))
    for model in (eager, compiled):
        model.add_transitions(**write_log(MaskedEnv(), 40)).learn_offline(10)
    assert compiled._learner.is_compiled
    assert_close(weights(compiled), weights(eager), atol=1e-4, rtol=1e-4)


@each([ModularDQN, Rainbow, PPOPenalty, PrioritizedSAC, PrioritizedTD3])
def test_a_large_batch_is_predicted_as_its_rows_are_whatever_has_changed(algorithm):
    env = vec_env(algorithm, action_space=box(2)) if algorithm is PPOPenalty else None
    model = quick(algorithm, env, policy_kwargs={"net_arch": [40, 8]}).learn(30)
    observations = np.random.default_rng(0).uniform(-1, 1, (600, 3)).astype(np.float32)
    layers = [layer for layer in model.policy.modules() if type(layer) is torch.nn.Linear][:1]
    changes = (
        lambda: None,
        lambda: model.learn(30),
        lambda: setattr(layers[0], "weight", torch.nn.Parameter(5 * torch.randn(40, 3))),
        lambda: layers[0].register_forward_hook(lambda _, inputs, outputs: -outputs),
    )
    for change, is_compiled in zip(changes, [True, True, True, False], strict=True):
        change()
        in_small_batches = [model.predict(part, deterministic=True)[0] for part in np.split(observations, 6)]
        actions, _ = model.predict(observations, deterministic=True)
        np.testing.assert_allclose(actions, np.concatenate(in_small_batches), atol=1e-5)
        assert any(model._learner.predicting._prepared.values()) == is_compiled


def test_many_short_calls_add_up_to_compiling():
    model = quick(ModularDQN, train_freq=1)
    assert [model.learn(400)._learner.is_compiled for _ in range(5)][::4] == [False, True]


def test_threads_that_predict_at_once_get_their_own_actions():
    model = quick(PrioritizedTD3)
    batches = list(np.random.default_rng(0).uniform(-1, 1, (4, 1024, 3)).astype(np.float32))
    expected = [model.predict(batch, deterministic=True)[0] for batch in batches]
    with ThreadPoolExecutor(4) as threads:
        actions = list(threads.map(lambda batch: model.predict(batch, deterministic=True)[0], batches * 100))
    np.testing.assert_array_equal(actions, expected * 100)


def test_a_weight_that_is_laid_out_anew_in_mid_run_keeps_its_meaning():
    def turn(model):
        if model.num_timesteps == 20:
            for weight in (model.q_net_target.q_net[0].weight, model.q_net_target.q_net[2].weight):
                weight.data = weight.data.t().contiguous().t()

    eager, compiled = (
        quick(ModularDQN, compile=mode, policy_kwargs=STEADY).learn(40, Calling(turn)) for mode in (False, True)
    )
    assert_close(weights(compiled), weights(eager), atol=1e-4, rtol=1e-4)


def test_a_large_batch_with_a_choice_out_of_range_is_refused():
    with pytest.raises(RuntimeError, match="num_classes"):
        quick(ModularDQN, vec_env(ModularDQN, observation_space=spaces.Discrete(5))).predict(
            np.full(300, 99), deterministic=True
        )
