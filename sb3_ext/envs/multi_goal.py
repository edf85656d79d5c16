"""A point that may go to any of four equally good goals."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

GOALS = np.array([[5, 0], [0, 5], [-5, 0], [0, -5]], np.float32)
GOAL_RADIUS = 1.0
LIMIT = 7.0
PIXELS = 280


class MultiGoalEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """The multi-goal task of Haarnoja et al. (2017): s′ = s + a, with reward −30‖a‖² − min_g ‖s′ − g‖².

    Coming within 1 of a goal earns 10 more and ends the episode, and ``info["goal"]`` then holds that goal's index.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = spaces.Box(-LIMIT, LIMIT, (2,))
        self.action_space = spaces.Box(-1, 1, (2,))
        self.render_mode = render_mode
        self._path = [np.zeros(2, np.float32)]
        self._window: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._path = []
        return self._move_to(self.np_random.normal(0, 0.1, 2)), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = np.clip(action, -1, 1)
        position = self._move_to(self._path[-1] + action)
        squared_distances = np.square(position - GOALS).sum(1)
        nearest = int(squared_distances.argmin())
        arrived = bool(squared_distances[nearest] < GOAL_RADIUS**2)
        reward = -30 * np.square(action).sum() - squared_distances[nearest] + 10 * arrived
        return position, float(reward), arrived, False, {"goal": nearest} if arrived else {}

    def _move_to(self, position: np.ndarray) -> np.ndarray:
        self._path.append(np.clip(position, -LIMIT, LIMIT).astype(np.float32))
        if self.render_mode == "human":
            self.render()
        return self._path[-1].copy()

    def render(self) -> Any:
        import pygame

        scale = PIXELS / (2 * LIMIT)
        goals, path = ((np.array(points) * (scale, -scale) + PIXELS / 2).tolist() for points in (GOALS, self._path))
        canvas = pygame.Surface((PIXELS, PIXELS))
        canvas.fill("white")
        for goal in goals:
            pygame.draw.circle(canvas, "palegreen3", goal, GOAL_RADIUS * scale)
        pygame.draw.lines(canvas, "steelblue", False, [path[0], *path], 2)
        pygame.draw.circle(canvas, "navy", path[-1], 5)
        if self.render_mode != "human":
            return pygame.surfarray.array3d(canvas).swapaxes(0, 1)
        self._window = self._window or pygame.display.set_mode((PIXELS, PIXELS))
        self._window.blit(canvas, (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        pygame.time.wait(1000 // self.metadata["render_fps"])
        return None

    def close(self) -> None:
        if self._window is not None:
            import pygame

            pygame.display.quit()
            self._window = None
