"""A screen for ALE's vector env, which gives only the frames that the agent sees."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import HumanRendering

VECTOR_ENTRY_POINT = "ale_py.vector_env:AtariVectorEnv"
FULL_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False, "stack_num": 1}
FRAMES_PER_SECOND = 60


def with_screen(make: Callable[..., VectorEnv], render_mode: str, frameskip: int) -> VectorEnv:
    """:param make: makes the vector env, with any arguments given in place of its own"""
    env = Screened(make(), make(**FULL_SCREEN), FRAMES_PER_SECOND / frameskip)
    return HumanRendering(env) if render_mode == "human" else env


class Screened(VectorWrapper):
    """Renders a twin that has the same seeds and actions, and so plays the same games."""

    def __init__(self, env: VectorEnv, twin: VectorEnv, render_fps: float) -> None:
        super().__init__(env)
        self._twin = twin
        self._screens = np.empty(0)
        self.metadata = env.metadata | {"render_modes": ["rgb_array"], "render_fps": render_fps}

    @property
    def render_mode(self) -> str:  # type: ignore[override]
        return "rgb_array"

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if seed is None:
            seed = int(self.np_random.integers(2**30))  # Unseeded, the two would differ.
        else:
            self.np_random = np.random.default_rng(seed)
        self._screens = self._twin.reset(seed=seed, options=options)[0]
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        self._screens = self._twin.step(actions)[0]
        return self.env.step(actions)

    def render(self) -> Any:
        return tuple(self._screens[:, 0])

    def close(self, **options: Any) -> None:
        self._twin.close(**options)
        self.env.close(**options)
