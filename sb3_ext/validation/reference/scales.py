"""``auto_scale``: an update in the env's units is the plain update on experience in these."""

from dataclasses import replace

import numpy as np

from sb3_ext.validation.reference.experience import Experience


def return_scale(experience: Experience, gamma: float) -> tuple[float, float]:
    """The mean and standard deviation of a return made of independent draws from the steps, by its raw moments."""
    rewards, discounts = experience.rewards, gamma * ~experience.terminated
    mean = rewards.mean() / (1 - discounts.mean())
    second = np.mean(rewards**2 + 2 * rewards * discounts * mean) / (1 - np.mean(discounts**2))
    return mean, np.sqrt(second - mean**2)


def in_scaled_units(experience: Experience, gamma: float, offset: float, unit: float) -> Experience:
    """Standard observations, and rewards under which every value V becomes (V − offset) / unit."""
    mean, std = experience.observations.mean(axis=0), experience.observations.std(axis=0)
    return replace(
        experience,
        observations=(experience.observations - mean) / std,
        next_observations=(experience.next_observations - mean) / std,
        rewards=(experience.rewards + (gamma * ~experience.terminated - 1) * offset) / unit,
    )
