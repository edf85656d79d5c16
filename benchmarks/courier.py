"""A task with Dict observations for trying the `default` entries. Importing this registers it."""

from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

DIRECTIONS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]], np.float32)
SPEED, REACH = 0.2, 0.25


class Courier(gymnasium.Env):
    """Fetch a parcel, then bring it to a depot. Each earns 1, and each step costs a tenth of the distance to go.

    Which place counts depends on ``carrying``, so a policy needs every part of the observation. Heading straight for
    each clears the reward threshold, and fetching the parcel alone does not.
    """

    def __init__(self, continuous: bool = False) -> None:
        place = spaces.Box(-1, 1, (2,))
        self.observation_space = spaces.Dict(courier=place, parcel=place, depot=place, carrying=spaces.Discrete(2))
        self.action_space = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(len(DIRECTIONS))
        self.continuous = continuous

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        courier, parcel, depot = self.np_random.uniform(-1, 1, (3, 2)).astype(np.float32)
        self.state = {"courier": courier, "parcel": parcel, "depot": depot, "carrying": 0}
        return deepcopy(self.state), {}

    def step(self, action: Any) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        carrying = self.state["carrying"]
        courier = np.clip(self.state["courier"] + SPEED * (action if self.continuous else DIRECTIONS[action]), -1, 1)
        distance = float(np.linalg.norm(courier - self.state["depot" if carrying else "parcel"]))
        arrived = distance < REACH
        self.state = self.state | {"courier": courier, "carrying": int(carrying or arrived)}
        return deepcopy(self.state), arrived - distance / 10, bool(arrived and carrying), False, {}


for name, continuous in ("Courier-v0", False), ("CourierContinuous-v0", True):
    gymnasium.register(
        name, "benchmarks.courier:Courier", reward_threshold=1, max_episode_steps=50, kwargs={"continuous": continuous}
    )
