"""Custom networks, hooks, and torch's tools for tracing and export."""

import copy
import io
import pickle

import onnxruntime
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, MlpExtractor
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.testing import assert_close

from sb3_ext import ModularDQN, PPOPenalty, PrioritizedSAC, PrioritizedTD3, SoftQLearning
from tests.helpers import ALL, DISTINCT, DQNS, ON_POLICY, RandomEnv, box, each, learns, quick, weights

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
# Wide enough for large batches to take another kernel during training.
WIDE = {"net_arch": [256, 256]}


class Acting(nn.Module):
    """What a user wraps around a policy to export it."""

    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observations):
        result = self.policy(observations, deterministic=True)
        return result[0] if isinstance(result, tuple) else result


def trained_on_the_cpu(algorithm):
    return quick(algorithm, policy_kwargs=WIDE, device="cpu").learn(20)


def assert_acts_as(model, function, rows):
    observations = torch.randn(rows, 3)
    expected = torch.as_tensor(model.predict(observations.numpy(), deterministic=True)[0])
    # SoftQLearning takes the best of many particles, so rounding can move a few actions a long way.
    agreeing = torch.isclose(torch.as_tensor(function(observations)), expected, atol=1e-4).float().mean()
    assert agreeing >= (0.8 if isinstance(model, SoftQLearning) else 1)


@each(DISTINCT)
def test_torch_export_with_a_dynamic_batch(algorithm):
    model = trained_on_the_cpu(algorithm)
    torch.distributions.Distribution.set_default_validate_args(False)  # As SB3's own policies need.
    try:
        batch = {0: torch.export.Dim("batch")}
        exported = torch.export.export(Acting(model.policy), (torch.randn(5, 3),), dynamic_shapes=(batch,))
    finally:
        torch.distributions.Distribution.set_default_validate_args(True)
    assert_acts_as(model, exported.module(), 300)


@each(DISTINCT)
@pytest.mark.filterwarnings("ignore")
def test_onnx_with_a_dynamic_batch(algorithm):
    model, file = trained_on_the_cpu(algorithm), io.BytesIO()
    options = {"input_names": ["input"], "dynamic_axes": {"input": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(Acting(model.policy), (torch.randn(5, 3),), file, **options)
    session = onnxruntime.InferenceSession(file.getvalue())
    assert_acts_as(model, lambda observations: session.run(None, {"input": observations.numpy()})[0], 300)


@each(DISTINCT)
@pytest.mark.filterwarnings("ignore")
def test_a_traced_policy_acts_as_the_model(algorithm):
    model = trained_on_the_cpu(algorithm)
    assert_acts_as(model, torch.jit.trace(Acting(model.policy), torch.randn(5, 3)), 300)


def test_torch_func_and_fx_take_an_actor(device):
    actor, observations = quick(PrioritizedTD3, policy_kwargs=WIDE).learn(20).actor, torch.randn(300, 3, device=device)
    slope = torch.func.grad(lambda inputs: actor(inputs).sum())(observations)
    assert_close(slope, torch.autograd.grad(actor(observations.requires_grad_()).sum(), observations)[0])
    assert_close(torch.fx.symbolic_trace(actor.mu)(observations), actor.mu(observations))


@each(DISTINCT)
def test_a_policy_under_torch_compile_learns_the_same_and_saves(algorithm, tmp_path):
    model = quick(algorithm)
    model.policy = torch.compile(model.policy, backend="eager")
    assert_close(weights(model.learn(30)), weights(quick(algorithm).learn(30)), atol=1e-4, rtol=1e-4)
    model.save(tmp_path / "model")
    assert torch.equal(weights(algorithm.load(tmp_path / "model")), weights(model))


@each(DISTINCT)
def test_global_hooks_see_every_layer_and_every_optimiser_step(algorithm):
    model, modules, steps = quick(algorithm), set(), []
    with (
        register_module_forward_hook(lambda module, *_: modules.add(module)),
        register_optimizer_step_post_hook(lambda optimizer, *_: steps.append(optimizer)),
    ):
        model.learn(30)
    assert {module for module in model.policy.modules() if type(module) is nn.Linear} <= modules
    assert set(steps) == set(model._learner.optimizers)


@each(DISTINCT)
def test_a_hook_added_after_some_predictions_sees_the_next(algorithm):
    model, calls = quick(algorithm), []
    observation = model.observation_space.sample()
    model.predict(observation, deterministic=True)
    for module in model.policy.modules():
        if type(module) is nn.Linear:
            module.register_forward_hook(lambda *_: calls.append(1))
    model.predict(observation, deterministic=True)
    assert calls


class OwnLayers(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 5)
        self.layers = nn.Sequential(nn.Linear(3, 5), nn.ELU())

    def forward(self, observations):
        return self.layers(observations)


@each(ALL)
def test_a_custom_extractor_learns_and_its_layers_are_left_as_they_were(algorithm):
    model = quick(algorithm, policy_kwargs={"features_extractor_class": OwnLayers, "activation_fn": nn.GELU})
    extractors = [module for module in model.policy.modules() if isinstance(module, OwnLayers)]
    before = extractors[0].layers[0].weight.clone()
    model.learn(30)
    assert not torch.equal(extractors[0].layers[0].weight, before)
    assert all(type(each.layers) is nn.Sequential and "forward" not in vars(each.layers) for each in extractors)


@each(ON_POLICY)
def test_a_policy_may_build_its_own_hidden_layers(algorithm):
    class Constant(MlpExtractor):
        def forward_actor(self, features):
            return super().forward_actor(0 * features)

    class Policy(algorithm.policy_aliases["MlpPolicy"]):
        def _build_mlp_extractor(self):
            self.mlp_extractor = Constant(self.features_dim, {"pi": [4], "vf": [6]}, nn.Tanh, self.device)

    model = quick(algorithm, policy=Policy)
    assert learns(model)
    assert len(set(model.predict(100 * torch.randn(50, 3).numpy(), deterministic=True)[0])) == 1


@each([PrioritizedSAC, PrioritizedTD3, SoftQLearning, *ON_POLICY])
def test_actor_and_critic_may_differ_in_shape(algorithm):
    model = quick(algorithm, policy_kwargs={"net_arch": {"pi": [5], "vf" if algorithm in ON_POLICY else "qf": [6, 7]}})
    widths = {module.out_features for module in model.policy.modules() if type(module) is nn.Linear}
    assert widths >= {5, 6, 7} and learns(model)


@each(DISTINCT)
def test_parameters_can_be_read_changed_and_put_back(algorithm):
    """As an evolution strategy does."""
    model = quick(algorithm).learn(20)
    observations = torch.randn(50, 3).numpy()
    original, actions = copy.deepcopy(model.policy.state_dict()), model.predict(observations, deterministic=True)[0]
    mutated = {name: torch.randn_like(value) for name, value in model.policy.named_parameters()}
    model.policy.load_state_dict(mutated, strict=False)
    assert (model.predict(observations, deterministic=True)[0] != actions).any()
    model.set_parameters({"policy": original}, exact_match=False)
    assert (model.predict(observations, deterministic=True)[0] == actions).all()


@each(DQNS)
def test_q_net_gives_the_values_that_predict_acts_on(algorithm):
    model, observations = quick(algorithm).learn(20), torch.randn(50, 3).numpy()
    q_values = model.q_net(model.policy.obs_to_tensor(observations)[0])
    assert q_values.argmax(1).tolist() == model.predict(observations, deterministic=True)[0].tolist()


def test_gradients_stay_for_a_callback_to_read():
    model = quick(ModularDQN).learn(20)
    assert all(parameter.grad.any() for parameter in model.q_net.parameters())


@pytest.mark.parametrize("edit", ["forward", "layers", "parametrisation"])
def test_acting_follows_edits_to_the_network(edit):
    model, observations = quick(PPOPenalty, RandomEnv(action_space=box(2))), torch.randn(9, 3).numpy()
    before, _ = model.predict(observations, deterministic=True)
    hidden = model.policy.mlp_extractor.policy_net
    if edit == "forward":
        model.policy.action_net.forward = lambda latent: latent[:, :2]
    elif edit == "layers":
        del hidden[1]
        hidden.append(nn.ReLU())
    else:
        nn.utils.parametrizations.spectral_norm(hidden[0])
    after, _ = model.predict(observations, deterministic=True)
    assert_close(after, model.policy.predict(observations, deterministic=True)[0])
    assert (after != before).any()


def test_a_policy_whose_actions_start_elsewhere_is_pickled_and_never_loads_shifted(tmp_path):
    model = quick(PPOPenalty, RandomEnv(action_space=spaces.Discrete(3, start=5)))
    assert pickle.loads(pickle.dumps(model.policy)).predict(torch.zeros(3).numpy())[0] >= 5
    model.policy.save(tmp_path / "policy")
    assert type(model.policy).load(tmp_path / "policy").predict(torch.zeros(3).numpy())[0] >= 5
    with pytest.raises(TypeError, match="load_with_the_type_of_model_policy"):
        model.policy_class.load(tmp_path / "policy")


class CutDown(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 5)
        self.layers = nn.Sequential(nn.LazyLinear(5), nn.Linear(5000, 5000, device="meta"))[:1]
        self.layers(torch.zeros(1, 3))

    def forward(self, observations):
        return self.layers(observations)


def test_an_extractor_that_builds_more_than_it_keeps_loads(tmp_path):
    model = quick(ModularDQN, policy_kwargs={"features_extractor_class": CutDown})
    model.save(tmp_path / "model")
    assert torch.equal(weights(ModularDQN.load(tmp_path / "model")), weights(model))
