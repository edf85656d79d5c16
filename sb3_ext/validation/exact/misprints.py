"""Wrong forms that circulate. Each function returns what the form gives on a counter-example, then the true value.

Where the claim is an inequality, the first value is the nearest to the truth that the claim allows.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_ext.validation.checks import Misprint
from sb3_ext.validation.exact.entropy import settle
from sb3_ext.validation.exact.gradients import true_gradient
from sb3_ext.validation.exact.values import n_step_advantages, td_errors
from sb3_ext.validation.reference.action_values import dueling, soft_value
from sb3_ext.validation.reference.calculus import Array, derivative
from sb3_ext.validation.reference.distributions import Gaussian, softmax
from sb3_ext.validation.reference.mdp import MDP, entropy, variance
from sb3_ext.validation.reference.surrogates import clipped_surrogate
from sb3_ext.validation.reference.trajectories import Trajectories

WrittenAndTrue = tuple[Any, Any]
CounterExample = Callable[[], WrittenAndTrue]

CHECKS: list[Misprint] = []
FAIR = np.array([0.5, 0.5])
SIGNS = np.array([1.0, -1.0])
UNIFORM = np.full((3, 2), 0.5)


def refutes(name: str, claim: str) -> Callable[[CounterExample], CounterExample]:
    def register(example: CounterExample) -> CounterExample:
        CHECKS.append(Misprint("misprints", name, claim, example, tolerance=1e-3))
        return example

    return register


def loop(reward: float) -> MDP:
    """One state; both actions return to it."""
    return MDP(np.ones((1, 2, 1)), np.full((1, 2), reward), np.ones(1), gamma=0.9)


def fork(rewards: Any = 0, gamma: float = 0.9, successors: Any = ((1, 0), (0, 1))) -> MDP:
    """The start's two actions lead to two last states."""
    transitions = np.zeros((3, 2, 3))
    transitions[0, :, 1:] = successors
    return MDP(transitions, np.zeros((3, 2)) + rewards, np.eye(3)[0], gamma)


def late_reward() -> tuple[Trajectories, float]:
    """A fork that pays 1 for choosing the first action twice, and ∂J/∂(that second choice's logit)."""
    mdp = fork([[0, 0], [1, 0], [0, 0]], gamma=0.5)
    actions = np.array(list(itertools.product((0, 1), repeat=2)))
    states = np.column_stack([np.zeros(4, dtype=int), 1 + actions[:, 0]])
    return Trajectories(mdp, states, actions), true_gradient(mdp, np.zeros((3, 2)))[1, 0]


@refutes("bellman.q", "Q = r + ΣP·V′, without γ")
def undiscounted_backup() -> WrittenAndTrue:
    mdp, policy = loop(reward=1), FAIR[None]
    return (mdp.rewards + mdp.transitions @ mdp.values(policy))[0, 0], mdp.summed_q_values(policy)[0, 0]


@refutes("td.unbiased", "δ estimates A without bias, whatever the critic")
def biased_critic() -> WrittenAndTrue:
    mdp = fork()
    return np.sum(mdp.transitions * td_errors(mdp, np.array([0, 1, 0])), axis=2)[0], mdp.advantages(UNIFORM)[0]


@refutes("td.pointwise", "under deterministic dynamics, some V makes every δ zero")
def pointwise_fit() -> WrittenAndTrue:
    payoffs = np.array([0, 1])
    return 0, min(FAIR @ (payoffs - value) ** 2 for value in np.linspace(0, 1, 101))


@refutes("a2c.sample", "A = r + γV′ − V, for a single s′")
def sampled_successor() -> WrittenAndTrue:
    mdp = fork([[0, 0], [1, 1], [-1, -1]], successors=0.5)
    return td_errors(mdp, mdp.values(UNIFORM))[0, 0, 1:], np.full(2, mdp.advantages(UNIFORM)[0, 0])


@refutes("critic.variance", "the critic gradient's variance is proportional to Var δ")
def random_features() -> WrittenAndTrue:
    errors, value_slopes = np.ones(2), np.array([1, 3])
    return variance(errors, FAIR), variance(-errors * value_slopes, FAIR)


@refutes("var.split", "Var δ = Var r + Var(γV′ − V)")
def correlated_td_terms() -> WrittenAndTrue:
    rewards, value_changes = SIGNS, -SIGNS
    return variance(rewards, FAIR) + variance(value_changes, FAIR), variance(rewards + value_changes, FAIR)


@refutes("reinforce.variance", "Var G = ΣVar(γᵗr_t)")
def correlated_rewards() -> WrittenAndTrue:
    rewards = np.column_stack([SIGNS, SIGNS])
    return sum(variance(step, FAIR) for step in rewards.T), variance(rewards.sum(axis=1), FAIR)


@refutes("policy.variance", "a narrower policy gives steadier updates")
def narrow_gaussian() -> WrittenAndTrue:
    nodes, masses = np.polynomial.hermite_e.hermegauss(5)

    def update_variance(std: float) -> float:
        scores = derivative(lambda mean: Gaussian(mean, np.log([std])).log_prob(std * nodes[:, None]), [0])[0]
        return variance(np.outer(SIGNS, scores).ravel(), np.outer(FAIR, masses / masses.sum()).ravel())

    return min(update_variance(0.1), update_variance(1)), update_variance(0.1)


@refutes("baseline.variance", "subtracting V always lowers the variance")
def harmful_baseline() -> WrittenAndTrue:
    policy, rewards = np.array([0.9, 0.1]), np.array([9, -1])
    scores = np.array([1, 0]) - policy[0]
    with_baseline = variance(scores * (rewards - policy @ rewards), policy)
    return min(with_baseline, variance(scores * rewards, policy)), with_baseline


@refutes("nstep.tradeoff", "the bias of A⁽ᵏ⁾ falls as k grows")
def one_wrong_value() -> WrittenAndTrue:
    biases = n_step_advantages(np.zeros(3), np.array([0, 0, 1, 0]), gamma=0.9)
    return np.minimum.accumulate(biases), biases


@refutes("ema.term", "a moving average is (1 − λ)Σλⁱaᵢ")
def moving_average() -> WrittenAndTrue:
    terms, lam, average = np.array([1, 0, 0]), 0.5, 0.0
    for term in terms:
        average = lam * average + (1 - lam) * term
    return (1 - lam) * lam ** np.arange(1, 4) @ terms, average


@refutes("gae.weights", "GAE = (1 − λ)ΣλᵏA⁽ᵏ⁾")
def shifted_gae_weights() -> WrittenAndTrue:
    rewards, lam, k = np.eye(60)[0], 0.5, np.arange(1, 61)  # With V = 0, each δ is the reward.
    return (1 - lam) * lam**k @ n_step_advantages(rewards, np.zeros(61), 0.9), (0.9 * lam) ** (k - 1) @ rewards


@refutes("pg.logp", "log P(τ) = log p₀ · Σ(log P + log π)")
def multiplied_start() -> WrittenAndTrue:
    paths, _ = late_reward()
    steps = np.log(paths.moves()[0]).sum() + np.log(paths.along(UNIFORM)[0]).sum()
    return np.log(paths.mdp.start[0]) * steps, np.log(paths.probabilities(UNIFORM)[0])


@refutes("pg.discount", "∇J = E[Σ∇log π·G_t], without γᵗ")
def missing_discount() -> WrittenAndTrue:
    paths, truth = late_reward()
    return paths.expected_gradient(UNIFORM, paths.rewards_to_go())[1, 0], truth


@refutes("pg.is", "with the ratio ρ, any other policy's data gives ∇J")
def uncorrected_states() -> WrittenAndTrue:
    (paths, truth), behaviour = late_reward(), np.tile([0.9, 0.1], (3, 1))
    weights = paths.discounts * paths.along(UNIFORM / behaviour * paths.mdp.advantages(UNIFORM))
    return paths.probabilities(behaviour) @ paths.gradient_estimates(UNIFORM, weights)[:, 1, 0], truth


@refutes("trpo.visitation", "d(s) = Σγ·P(s_t = s); it diverges, so here only 1,000 terms")
def constant_discount() -> WrittenAndTrue:
    mdp, policy = loop(reward=0), FAIR[None]
    presence = np.cumprod(np.full(1000, mdp.chain(policy).item()))
    return np.sum(mdp.gamma * presence), mdp.visitation(policy)[0]


@refutes("ppo.bounds", "clip(ρ, 1 + ε, 1 − ε); value and slope at ρ = A = 1")
def swapped_bounds() -> WrittenAndTrue:
    def value_and_slope(epsilon: float) -> tuple[Array, Array]:
        one = np.array(1.0)
        return clipped_surrogate(one, one, epsilon), derivative(lambda rho: clipped_surrogate(rho, one, epsilon), one)

    return value_and_slope(-0.2), value_and_slope(0.2)


@refutes("ppo.onesided", "only rises in probability are limited; slopes at ρ = 0.5 and 1.5, A = −1")
def one_sided_clip() -> WrittenAndTrue:
    ratios, advantages = np.array([0.5, 1.5]), -np.ones(2)
    written = derivative(lambda rho: np.minimum(rho, 1.2) @ advantages, ratios)
    return written, derivative(lambda rho: clipped_surrogate(rho, advantages, 0.2).sum(), ratios)


@refutes("soft.bellman", "the entropy term is γα·E[−α·log π]")
def squared_temperature() -> WrittenAndTrue:
    mdp, policy, alpha = loop(reward=0), FAIR[None], 0.5
    written, true = (mdp.summed_q_values(policy, weight * entropy(policy))[0, 0] for weight in (alpha**2, alpha))
    return written, true


@refutes("sac.alpha", "SAC's losses without α; π₁, and V of the uniform policy, at α = 0.1")
def missing_sac_temperature() -> WrittenAndTrue:
    q_values = np.array([1, 0])
    written, true = ((softmax(q_values / alpha)[0], FAIR @ q_values + alpha * entropy(FAIR)) for alpha in (1, 0.1))
    return written, true


@refutes("sql.alpha", "V = log∫exp Q, at α = 0.1")
def missing_value_temperature() -> WrittenAndTrue:
    q_values = np.array([1, 0])
    return np.log(np.exp(q_values).sum()), soft_value(q_values, 0.1)


@refutes("sql.svgd", "SVGD on a, with Σlog(1 − a²) added to Q, samples exp Q; variance under a flat Q")
def misplaced_jacobian() -> WrittenAndTrue:
    actions = settle(np.linspace(-0.5, 0.5, 60)[:, None], score=lambda a: -2 * a / (1 - a**2), rate=0.02)
    nodes, masses = np.polynomial.legendre.leggauss(2)
    return actions.var(), variance(nodes, masses / 2)


@refutes("dueling.unique", "dueling makes A unique, so Q moves as far as A does")
def shifted_advantages() -> WrittenAndTrue:
    advantages = np.array([[1, 2], [6, 7]])
    q_values = dueling(np.zeros((2, 1, 1)), advantages[..., None], "max", advantages.argmax(axis=1))[..., 0]
    return advantages[1] - advantages[0], q_values[1] - q_values[0]
