"""The scales of observations and of returns."""

from torch import Tensor

# Without discounting, returns are sized as if episodes lasted this long at most.
LONGEST_HORIZON = 1000


def merged_moments(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor], share: float) -> tuple[Tensor, Tensor]:
    """The mean and variance of a mixture, from those of its two parts.

    :param share: the weight of the second
    """
    (mean, variance), (other_mean, other_variance) = first, second
    between = share * (1 - share) * (other_mean - mean).square()
    return mean.lerp(other_mean, share), variance.lerp(other_variance, share) + between


def return_moments(rewards: Tensor, discounts: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of G = r + d G′, if steps were independent.

    V = E[r] / (1 − E[d]), and Var G = Var[r + d V] / (1 − E[d²]).

    :param rewards: ``[steps]``
    :param discounts: ``[steps]``: γ, or 0 at a termination
    """
    discounts = discounts.clamp(max=1 - 1 / LONGEST_HORIZON)
    mean = rewards.mean() / (1 - discounts.mean())
    variance = (rewards + discounts * mean).var(correction=0) / (1 - discounts.square().mean())
    return mean, variance.sqrt()
