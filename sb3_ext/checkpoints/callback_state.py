"""What SB3's own callbacks remember, so that a resumed run does not overwrite its best model with a worse one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from stable_baselines3.common import callbacks as sb3

from sb3_ext.scoped import replaced

REMEMBERED = {"n_calls", "n_episodes", "no_improvement_evals", "best_mean_reward", "last_best_mean_reward"}
REMEMBERED |= {"last_mean_reward", *(f"evaluations_{name}" for name in ("results", "timesteps", "length", "successes"))}
FINAL_STOPS = (sb3.StopTrainingOnRewardThreshold, sb3.StopTrainingOnMaxEpisodes, sb3.StopTrainingOnNoModelImprovement)


def each_callback(callback: Any) -> Iterator[sb3.BaseCallback]:
    """Those in a list or under an event, at any depth."""
    if isinstance(callback, list | sb3.CallbackList):
        for child in callback if isinstance(callback, list) else callback.callbacks:
            yield from each_callback(child)
    elif isinstance(callback, sb3.BaseCallback):
        yield callback
        yield from each_callback([getattr(callback, name, None) for name in ("callback", "callback_on_new_best")])


class Callbacks:
    """Those of one call of ``learn``."""

    def __init__(self, callback: Any) -> None:
        self._by_name: dict[str, Any] = {}
        for found in each_callback(callback):
            kind = type(found).__name__
            self._by_name[f"{kind} {sum(name.startswith(f'{kind} ') for name in self._by_name)}"] = found
        self.envs = [found.eval_env for found in self._by_name.values() if isinstance(found, sb3.EvalCallback)]
        # Whether a stop means that the run has met its goal, rather than that it was paused.
        self.met_their_goal = False
        self._evaluated_until: dict[str, int] = {}

    def state(self) -> dict[str, Any]:
        return {
            name: {"attributes": {key: value for key, value in vars(found).items() if key in REMEMBERED}}
            | {"evaluated_until": self._evaluated_until.get(name, 0)}
            for name, found in self._by_name.items()
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name in self._by_name.keys() & state.keys():
            attributes = state[name]["attributes"]
            vars(self._by_name[name]).update({key: attributes[key] for key in attributes.keys() & REMEMBERED})
            self._evaluated_until[name] = state[name].get("evaluated_until", 0)

    def keep_later_evaluations(self, state: dict[str, Any]) -> None:
        """Take those from after the checkpoint as they were, and do not repeat them."""
        for name, found in self._by_name.items():
            later = state.get(name, {}).get("attributes")
            if not (isinstance(found, sb3.EvalCallback) and later):
                continue
            if (until := max(later["n_calls"], state[name]["evaluated_until"])) > found.n_calls:
                best = max(later["best_mean_reward"], later["last_mean_reward"])
                kept = later | {"n_calls": found.n_calls, "best_mean_reward": best}
                self.restore({name: {"attributes": kept, "evaluated_until": until}})

    @contextmanager
    def watched(self, on_evaluation: Callable[[], None]) -> Iterator[None]:
        with ExitStack() as patches:
            for name, found in self._by_name.items():
                if isinstance(found, FINAL_STOPS):
                    patches.enter_context(replaced(found, _on_step=partial(self._note_stop, found._on_step)))
                elif isinstance(found, sb3.EvalCallback):
                    step = partial(self._evaluate, name, found._on_step, on_evaluation)
                    patches.enter_context(replaced(found, _on_step=step))
            yield

    def _note_stop(self, on_step: Callable[[], bool]) -> bool:
        goes_on = on_step()
        self.met_their_goal |= not goes_on
        return goes_on

    def _evaluate(self, name: str, on_step: Callable[[], bool], on_evaluation: Callable[[], None]) -> bool:
        found = self._by_name[name]
        if found.eval_freq <= 0 or found.n_calls % found.eval_freq:
            return on_step()
        if found.n_calls <= self._evaluated_until.get(name, 0):
            return True
        save = found.model.save

        def note_then_save(*arguments: Any, **options: Any) -> None:
            on_evaluation()  # First, so that no kill can leave a best model whose score is unknown.
            save(*arguments, **options)

        with replaced(found.model, save=note_then_save):
            goes_on = on_step()
        on_evaluation()
        return goes_on
