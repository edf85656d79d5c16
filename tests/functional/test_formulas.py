"""Each formula on values worked out by hand."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions, tensor
from torch.testing import assert_close

from sb3_ext import functional as f

SUPPORT = tensor([-1.0, 0.0, 1.0])


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [(0, 1, [0.2, 0.3, 0.5]), (0, 0, [0, 1, 0]), (5, 1, [0, 0, 1]), (-5, 1, [1, 0, 0]), (0.25, 0.5, [0.05, 0.5, 0.45])],
)
def test_projection(reward, discount, expected):
    projected = f.project_onto_support((reward + discount * SUPPORT)[None], tensor([[0.2, 0.3, 0.5]]), SUPPORT)
    assert_close(projected, tensor([expected], dtype=torch.float32))


@given(st.lists(st.floats(-3, 7, width=32), min_size=4, max_size=4))
def test_projection_keeps_mass_and_mean(values):
    values, masses, support = tensor([values]), tensor([[0.1, 0.2, 0.3, 0.4]]), torch.linspace(-3, 7, 11)
    projected = f.project_onto_support(values, masses, support)
    assert projected.min() >= -1e-7
    assert_close(projected.sum(), tensor(1.0))
    assert_close(projected @ support, (values * masses).sum(1))


def test_projecting_nan_gives_nan_rather_than_an_index_error():
    assert f.project_onto_support(tensor([[math.nan]]), tensor([[1.0]]), SUPPORT).isnan().any()


def test_quantile_loss_is_asymmetric():
    assert_close(f.quantile_huber_loss(torch.zeros(2, 1), tensor([[2.0], [-2.0]]), tensor([0.9])), tensor([1.35, 0.15]))


def test_quantile_loss_sums_over_quantiles_and_averages_over_targets():
    assert_close(f.quantile_huber_loss(torch.zeros(1, 2), torch.ones(1, 3), f.quantile_midpoints(2)), tensor([0.5]))


def test_weighted_mean_does_not_broadcast():
    assert f.weighted_mean(tensor([2.0, 4.0]), tensor([1.0, 0.0])) == 1.0
    with pytest.raises(RuntimeError):
        f.weighted_mean(tensor([2.0, 4.0]), tensor([[1.0], [0.0]]))


def test_dueling():
    value, advantages = tensor([[10.0]]), tensor([[1.0, 2.0, 6.0]])
    assert f.dueling_max(value, advantages).tolist() == [[5, 6, 10]]
    assert f.dueling_mean(value, advantages).tolist() == [[8, 9, 13]]
    one_atom = f.dueling_max(value[..., None], advantages[..., None], lambda atoms: atoms.mean(-1))
    assert one_atom.squeeze(-1).tolist() == [[5, 6, 10]]


def test_max_dueling_subtracts_one_actions_atoms():
    advantages = tensor([[[0.0, 10.0], [6.0, 6.0]]])
    assert f.dueling_max(torch.zeros(1, 1, 2), advantages, lambda atoms: atoms.mean(-1)).tolist() == [[[-6, 4], [0, 0]]]


def test_noise_for_each_row_equals_a_noisy_matrix_for_each_row():
    parameters = torch.randn(4, 3), torch.randn(4), torch.rand(4, 3), torch.rand(4)
    inputs, noise = torch.randn(2, 5, 3), f.factorised_noise(torch.randn(2, 7))
    rows = [f.noisy_linear(inputs[row], *parameters, noise[row]) for row in range(2)]
    assert_close(f.noisy_linear(inputs, *parameters, noise), torch.stack(rows))
    assert f.factorised_noise(tensor([-4.0, 9.0])).tolist() == [-2, 3]


@pytest.mark.parametrize("temperature", [1e-4, 0.1, 1e3])
def test_soft_value_and_policy_are_finite_and_agree(temperature):
    q_values = tensor([[1000.0, 999.0, -1000.0]])
    log_policy = f.boltzmann_log_policy(q_values, temperature)
    expected = (log_policy.exp() * (q_values - temperature * log_policy)).sum(1)
    assert_close(f.soft_value(q_values, temperature), expected)


def test_categorical_kl_survives_vanishing_probabilities():
    old, new = (tensor([[0.0, logit]]).log_softmax(1) for logit in (-20.0, -120.0))
    assert f.categorical_kl(old, new).item() == pytest.approx(2.04e-7, rel=0.02)


def test_gaussian_and_bernoulli_terms_are_summed_over_dimensions():
    mean, log_std, other_mean, other_log_std, samples = torch.randn(5, 2, 3)
    old, new = distributions.Normal(mean, log_std.exp()), distributions.Normal(other_mean, other_log_std.exp())
    assert_close(f.gaussian_kl(mean, log_std, other_mean, other_log_std), distributions.kl_divergence(old, new).sum(1))
    assert_close(f.gaussian_log_prob(samples, mean, log_std), old.log_prob(samples).sum(1))
    assert_close(f.gaussian_entropy(log_std), old.entropy().sum(1))
    expected = distributions.kl_divergence(
        distributions.Bernoulli(logits=mean), distributions.Bernoulli(logits=samples)
    )
    assert_close(f.categorical_kl(f.bernoulli_log_probs(mean), f.bernoulli_log_probs(samples)), expected.sum(1))


def test_tanh_jacobian_is_exact_where_tanh_saturates():
    assert_close(
        f.tanh_log_jacobian(tensor([[0.5], [-30.0]])), tensor([math.log(1 - math.tanh(0.5) ** 2), math.log(4) - 60])
    )


@given(st.lists(st.tuples(st.integers(-9, 9), st.sampled_from([0, 0.5, 1])), min_size=1, max_size=40))
def test_discounted_returns_match_a_loop(steps):
    expected, following = [], 0.0
    for reward, discount in reversed(steps):
        expected.insert(0, following := reward + discount * following)
    assert_close(f.discounted_returns(*tensor(steps, dtype=torch.float64).T), tensor(expected, dtype=torch.float64))


@pytest.mark.parametrize(("kl", "expected"), [(0.0066, 2), (0.0067, 4), (0.0149, 4), (0.0151, 8)])
def test_both_thresholds_of_the_kl_rule(kl, expected):
    assert f.adapt_kl_coef(4, kl, 0.01) == expected


@pytest.mark.parametrize("dimensions", [1, 2, 6, 17])
def test_the_soft_value_estimate_does_not_collapse_with_dimension(dimensions):
    # exp(Q) is a Gaussian of σ = 0.2. A uniform proposal alone is off by about 24 at 17 dimensions.
    particles = (0.2 * torch.randn(2000, 16, dimensions)).clamp(-0.99, 0.99).atanh()
    noise = 2 * torch.rand(2000, 8, dimensions) - 1, torch.randn(2000, 8, dimensions)
    actions, log_proposal = f.mixture_proposal(particles, *noise)
    estimates = f.importance_soft_value(-actions.square().sum(2) / 0.08, log_proposal, 1.0)
    exact = dimensions / 2 * math.log(2 * math.pi * 0.04)
    assert -0.05 - 0.03 * dimensions < estimates.mean() - exact < 0.01
    assert (estimates - exact).exp().mean().item() == pytest.approx(1, abs=0.1)


def test_the_stein_direction_matches_its_definition():
    moving, fixed, scores = torch.randn(1, 2, 3), torch.randn(1, 5, 3, requires_grad=True), torch.randn(1, 5, 3)
    distances = torch.cdist(moving, fixed)[0].square()
    kernel = torch.exp(-distances / (distances.detach().median() / math.log(5)))
    gradients = [torch.autograd.grad(row.sum(), fixed, retain_graph=True)[0][0] for row in kernel]
    expected = [(row[:, None] * scores[0] + gradient).mean(0) for row, gradient in zip(kernel, gradients, strict=True)]
    assert_close(f.stein_direction(moving, fixed, scores)[0], torch.stack(expected))
