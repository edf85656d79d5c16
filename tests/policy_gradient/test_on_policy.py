import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv
from torch.testing import assert_close

from sb3_ext import REINFORCE, PPOPenalty, QActorCritic
from tests.helpers import ON_POLICY, CountingEnv, RandomEnv, box, each, quick, vec_env, weights

ACTIONS = {
    "discrete": (spaces.Discrete(3), {}),
    "multi-discrete": (spaces.MultiDiscrete([2, 5, 3], start=[0, -2, 7]), {}),
    "multi-binary": (spaces.MultiBinary(4), {}),
    "box": (box(2, bound=50), {}),
    "gSDE": (box(2, bound=50), {"use_sde": True, "sde_sample_freq": 3}),
    "squashed gSDE": (box(2), {"use_sde": True, "policy_kwargs": {"squash_output": True, "log_std_init": -1}}),
}
each_action_space = pytest.mark.parametrize("kind", ACTIONS)


def model_for(algorithm, kind, **overrides):
    space, settings = ACTIONS[kind]
    return quick(algorithm, vec_env(algorithm, 2, action_space=space, length=3), **settings | overrides)


@each(ON_POLICY)
@each_action_space
@pytest.mark.slow
def test_learns_to_prefer_larger_actions_which_pay_more(algorithm, kind):
    observations = np.random.default_rng(0).uniform(-1, 1, (2000, 3)).astype(np.float32)
    model = model_for(algorithm, kind, learning_rate=0.01, gamma=0, ent_coef=0)
    before = model.predict(observations)[0]
    steps = 2000 if algorithm is QActorCritic else 800  # Its critic must learn first.
    after = model.learn(steps, log_interval=None).predict(observations)[0]
    assert after.mean() > before.mean() + 0.3 * before.std(0).mean()


@each_action_space
def test_distributions_agree_with_sb3s(kind):
    model = model_for(PPOPenalty, kind)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        observations, distribution = torch.randn(6, 3), model._distribution
        actions = torch.as_tensor(distribution.draw(model._actor_latent(observations), np.random.default_rng(0)))
        parameters, values = model._evaluate(observations)
        expected = model.policy.evaluate_actions(
            observations,
            torch.as_tensor(distribution.to_env(actions.numpy())) if "discrete" in kind else actions.float(),
        )
        log_prob = distribution.log_prob(parameters, actions)
        assert_close((values, log_prob), (expected[0].flatten(), expected[1]), atol=1e-4, rtol=1e-4)
        if expected[2] is not None:
            assert_close(distribution.entropy(parameters, log_prob), expected[2])


@each_action_space
def test_samples_follow_the_distribution_and_the_kl_is_their_mean_log_ratio(kind):
    model, observations = model_for(PPOPenalty, kind), torch.ones(40_000, 3)
    distribution = model._distribution
    with torch.no_grad():
        model.policy.action_net.bias.normal_(0, 0.5)
        actions = torch.as_tensor(distribution.draw(model._actor_latent(observations), np.random.default_rng(0)))
        old = model._evaluate(observations)[0]
        model.policy.action_net.bias.add_(torch.linspace(-0.4, 0.4, len(model.policy.action_net.bias)))
        new = model._evaluate(observations)[0]
    log_ratio = distribution.log_prob(old, actions) - distribution.log_prob(new, actions)
    assert log_ratio.mean().item() == pytest.approx(distribution.kl(old, new)[0].item(), rel=0.1)


def test_gsde_holds_its_noise_for_sde_sample_freq_steps():
    env = RandomEnv(spaces.Discrete(1), box(1, bound=50))
    quick(PPOPenalty, env, use_sde=True, sde_sample_freq=4).learn(8)
    assert [len(np.unique(part)) for part in (env.actions[:4], env.actions[4:], env.actions)] == [1, 1, 2]


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (REINFORCE, {"n_episodes": 1}),
        (QActorCritic, {"n_steps": 1}),
        (PPOPenalty, {"n_steps": 1}),
        (PPOPenalty, {"n_steps": 5}),
    ],
)
def test_batches_of_one_sample_stay_finite(algorithm, settings):
    model = quick(algorithm, vec_env(algorithm, length=1), normalize_advantage=True, **settings)
    before = weights(model)
    assert weights(model.learn(10)).isfinite().all() and not torch.equal(weights(model), before)


def test_a_policy_whose_override_would_be_bypassed_is_refused():
    class Masked(ActorCriticPolicy):
        def evaluate_actions(self, obs, actions):
            raise NotImplementedError

    with pytest.raises(ValueError, match="Masked overrides evaluate_actions"):
        quick(PPOPenalty, policy=Masked)


@pytest.mark.parametrize("truncates", [False, True])
def test_q_actor_critic_bootstraps_only_at_a_time_limit_and_from_the_last_observation(truncates):
    model = quick(
        QActorCritic, vec_env(QActorCritic, 2, CountingEnv, length=3, truncates=truncates), n_steps=4, gamma=0.5
    )
    batch = model.learn(8)._transitions()
    assert batch.next_observations[::2].tolist() == [[1, 1], [1, 2], [1, 3] if truncates else [2, 0], [2, 1]]
    assert batch.discounts[1::2].tolist() == [0.5, 0.5, 0.5 * truncates, 0.5]


@pytest.mark.parametrize("kind", ["discrete", "multi-discrete", "multi-binary"])
@pytest.mark.slow
def test_q_actor_critic_learns_its_policys_action_values(kind):
    space = ACTIONS[kind][0]
    env = DummyVecEnv([lambda: TransformReward(RandomEnv(spaces.Discrete(1), space, truncates=True), lambda _: 1)] * 4)
    model = quick(QActorCritic, env, gamma=0.5, learning_rate="lin_0.02", n_steps=2, ent_coef=1).learn(
        3000, log_interval=None
    )
    q_values = model._policy_and_q(*model._transitions()[:2])[1]
    assert_close(q_values, torch.full_like(q_values, 2.0), atol=0.02, rtol=0)


def test_q_actor_critics_policy_gives_sb3_the_mean_of_q_as_its_value():
    model, observations = model_for(QActorCritic, "discrete").learn(50), torch.randn(6, 3)
    _, values, _ = model.policy(observations)
    q_values = torch.stack([model._policy_and_q(observations, torch.full((6, 1), a))[1] for a in range(3)], 1)
    probabilities = model.policy.get_distribution(observations).distribution.probs
    assert_close(values, (probabilities * q_values).sum(1, keepdim=True))
    with pytest.raises(NotImplementedError, match="Box actions .* no V"):
        model_for(QActorCritic, "box").policy(observations)
