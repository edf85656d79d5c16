"""What a script changes or overrides, as it would in SB3, either takes effect or is refused."""

import cloudpickle
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_ext import ModularDQN, PPOPenalty, PrioritizedSAC, PrioritizedTD3, SoftDQN
from tests.helpers import DISTINCT, OFF_POLICY, Calling, CountingEnv, RandomEnv, box, each, quick, vec_env, weights


@each(DISTINCT)
def test_set_env_between_rollouts_moves_training_to_the_new_env(algorithm):
    class Curriculum(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_end(self):
            if self.model.env is not harder:
                self.model.set_env(harder)

    easier, harder = vec_env(algorithm), vec_env(algorithm)
    model = quick(algorithm, easier).learn(40, Curriculum())
    assert len(easier.envs[0].actions) <= 14 and len(harder.envs[0].actions) == model.num_timesteps - len(
        easier.envs[0].actions
    )


@pytest.mark.parametrize(
    ("algorithm", "settings", "name", "value"),
    [
        *((algorithm, {}, "gamma", 0.1) for algorithm in DISTINCT),
        (ModularDQN, {}, "n_steps", 3),
        (ModularDQN, {"learning_rate": 0.3}, "double", True),
        (ModularDQN, {"exploration_initial_eps": 0, "exploration_final_eps": 0}, "ent_coef", 0.5),
        (ModularDQN, {"munchausen": True}, "munchausen_scale", 0.1),
        (SoftDQN, {}, "ent_coef", 5.0),
        (PrioritizedSAC, {}, "ent_coef", 5.0),
    ],
)
def test_a_setting_changed_by_a_callback_acts_as_if_given_from_the_start(algorithm, settings, name, value):
    unchanged = weights(quick(algorithm, **settings).learn(40))
    changed = quick(algorithm, **settings).learn(40, Calling(lambda model: setattr(model, name, value)))
    assert not torch.equal(weights(changed), unchanged)
    if algorithm is not SoftDQN or name == "gamma":
        assert torch.equal(weights(changed), weights(quick(algorithm, **settings, **{name: value}).learn(40)))


def test_sb3s_way_to_change_a_fixed_temperature():
    model = quick(PrioritizedSAC, ent_coef=0.3)
    model.ent_coef_tensor = torch.tensor(0.5)
    assert torch.equal(weights(model.learn(20)), weights(quick(PrioritizedSAC, ent_coef=0.5).learn(20)))


@pytest.mark.parametrize(("name", "value"), [("dueling", "max"), ("priority_alpha", 0.1), ("prioritized", True)])
def test_a_setting_that_cannot_change_says_so(name, value):
    with pytest.raises(ValueError, match=f"{name} cannot change"):
        quick(ModularDQN).learn(20, Calling(lambda model: setattr(model, name, value)))


def test_an_assigned_buffer_that_would_ignore_n_steps_is_refused():
    model = quick(ModularDQN, n_steps=3)
    model.replay_buffer = ReplayBuffer(50, model.observation_space, model.action_space, "cpu")
    with pytest.raises(ValueError, match="n_steps=3 would be ignored"):
        model.learn(20)


@each([ModularDQN, PrioritizedSAC, PrioritizedTD3])
def test_networks_that_are_built_anew_go_on_learning(algorithm):
    model = quick(algorithm).learn(20)
    model.policy._build(model.lr_schedule)
    model._create_aliases()
    before = {name: value.clone() for name, value in model.policy.named_parameters()}
    model.learn(40, reset_num_timesteps=False)
    assert not any(torch.equal(value, before[name]) for name, value in model.policy.named_parameters())


def test_clearing_or_pickling_the_optimisers_state():
    def steps_taken(model):
        return model.policy.optimizer.state_dict()["state"][0]["step"]

    model = quick(ModularDQN).learn(20)
    twin = cloudpickle.loads(cloudpickle.dumps(model))
    model.policy.optimizer.state.clear()
    model.train(2), twin.train(2)
    assert (steps_taken(model), steps_taken(twin)) == (2, 5)


@each([algorithm for algorithm in DISTINCT if algorithm in OFF_POLICY])
@pytest.mark.parametrize("method", ["predict", "_sample_action"])
def test_a_subclass_decides_the_actions(algorithm, method):
    def constant(self, *args, **kwargs):
        actions = np.ones_like(getattr(algorithm, method)(self, *args, **kwargs)[0])
        return actions, None if method == "predict" else actions

    env = vec_env(algorithm)
    quick(type("Constant", (algorithm,), {method: constant}), env, learning_starts=0).learn(12)
    assert (np.array(env.envs[0].actions) == 1).all()


@each(DISTINCT)
def test_a_subclass_decides_the_learning_rate(algorithm):
    class Still(algorithm):
        def _update_learning_rate(self, optimizers):
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = 0.0

    model = quick(Still)
    trained = model._learner.descents[0].optimizer.param_groups[0]["params"][0]
    before = trained.clone()
    assert model.learn(20)._n_updates and torch.equal(trained, before)


@each(DISTINCT)
def test_a_policy_with_its_own_predict_is_refused(algorithm):
    masked = type("Masked", (algorithm.policy_aliases["MlpPolicy"],), {"_predict": lambda *_: None})
    with pytest.raises(ValueError, match="Masked overrides _predict"):
        quick(algorithm, policy=masked)


def test_a_policy_with_its_own_distribution_is_refused():
    class Squashed(ActorCriticPolicy):
        def _build(self, lr_schedule):
            self.action_dist = SquashedDiagGaussianDistribution(2)
            super()._build(lr_schedule)

    with pytest.raises(ValueError, match="its own action_dist"):
        quick(PPOPenalty, RandomEnv(action_space=box(2)), Squashed)


def test_acting_follows_a_replaced_extractor():
    class Negated(FlattenExtractor):
        def forward(self, observations):
            return -9 * observations

    model, observations = quick(ModularDQN), torch.randn(50, 3)
    model.q_net.features_extractor = Negated(model.observation_space)
    assert (
        model.predict(observations.numpy(), deterministic=True)[0].tolist()
        == model.q_net(observations).argmax(1).tolist()
    )


def test_integer_box_actions_are_stored_as_chosen():
    model = quick(PrioritizedTD3, CountingEnv(spaces.Box(0, 5, (2,), np.int64))).learn(8)
    assert len(np.unique(model.replay_buffer.actions[:8])) == 16


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_an_actor_can_be_exported():
    actor, observations = quick(PrioritizedTD3, policy_kwargs={}).actor, torch.randn(256, 3)
    for exported in (
        torch.jit.trace(actor, observations),
        torch.jit.script(actor.mu),
        torch.export.export(actor, (observations,)).module(),
    ):
        torch.testing.assert_close(exported(observations), actor(observations))
