"""Adds each algorithm to RL Zoo's tables. A new one needs an entry here and ``hyperparams/<name>.yml``."""

import functools
import importlib.util
import inspect
from pathlib import Path
from typing import Any

import gymnasium
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ext import continuous, dqn, policy_gradient
from sb3_ext.zoo import search_spaces as search
from sb3_ext.zoo.resuming import support_resuming
from sb3_ext.zoo.search_spaces import SearchSpace
from sb3_ext.zoo.vector_envs import support_vector_envs

ALGORITHMS: dict[str, tuple[type[BaseAlgorithm], SearchSpace]] = {
    "modular_dqn": (dqn.ModularDQN, search.DQN | search.EPSILON),
    "double_dqn": (dqn.DoubleDQN, search.DQN | search.EPSILON),
    "dueling_dqn": (dqn.DuelingDQN, search.DQN | search.EPSILON | search.DUELING),
    "noisy_dqn": (dqn.NoisyDQN, search.DQN | search.NOISE),
    "prioritized_dqn": (dqn.PrioritizedDQN, search.DQN | search.EPSILON | search.PRIORITIES),
    "distributional_dqn": (dqn.DistributionalDQN, search.DQN | search.EPSILON | search.ATOMS),
    "rainbow": (dqn.Rainbow, search.DQN | search.NOISE | search.PRIORITIES | search.ATOMS),
    "soft_dqn": (dqn.SoftDQN, search.DQN | search.TEMPERATURE),
    "soft_q": (continuous.SoftQLearning, search.CONTINUOUS | search.TEMPERATURE | search.PARTICLES),
    "prioritized_sac": (continuous.PrioritizedSAC, search.CONTINUOUS | search.PRIORITIES),
    "prioritized_td3": (continuous.PrioritizedTD3, search.CONTINUOUS | search.PRIORITIES | search.TD3),
    "reinforce": (policy_gradient.REINFORCE, search.ON_POLICY | search.REINFORCE),
    "q_actor_critic": (policy_gradient.QActorCritic, search.ON_POLICY | search.Q_ACTOR_CRITIC),
    "ppo_penalty": (policy_gradient.PPOPenalty, search.ON_POLICY | search.PPO_PENALTY),
}
# The Zoo lacks it. It takes the Zoo's settings for PPO.
MASKABLE_PPO = "maskable_ppo"
# The manual's commands pass these to -conf, and work outside a checkout too.
SHIPPED_CONFIGS = "hyperparams/atari_cpu.yml", "hyperparams/beyond_the_rainbow.yml"


def hyperparams_file(name: str) -> Path:
    """In a checkout the folder lies beside the package, and in a wheel inside it."""
    package = Path(__file__).parents[1]
    inside = package / "hyperparams"
    return (inside if inside.is_dir() else package.parent / "hyperparams") / f"{name}.yml"


def register() -> None:
    """Make every algorithm known to RL Zoo. Installing the package arranges this; calling it again does no harm."""
    from rl_zoo3 import hyperparams_opt
    from rl_zoo3.exp_manager import ExperimentManager
    from rl_zoo3.utils import ALGOS

    from sb3_ext.zoo.masks import MaskablePPO, support_masks

    ALGOS.setdefault(MASKABLE_PPO, MaskablePPO)
    for name, (algorithm, space) in ALGORITHMS.items():
        if ALGOS.setdefault(name, algorithm) is not algorithm:
            continue  # A clone of the Zoo has its own.
        hyperparams_opt.HYPERPARAMS_SAMPLER[name] = functools.partial(search.sample, space)
        hyperparams_opt.HYPERPARAMS_CONVERTER[name] = search.convert
    if not getattr(ExperimentManager.__init__, "finds_sb3_ext_hyperparams", False):
        _find_our_hyperparams(ExperimentManager)
        _skip_frames_once(ExperimentManager)
        support_resuming(ExperimentManager)
        support_vector_envs(ExperimentManager, _is_ours)
        support_masks(ExperimentManager)
        _keep_policy_kwargs_in_searches(ExperimentManager)
        _register_minatar()


def _find_our_hyperparams(manager: Any) -> None:
    original = manager.__init__

    @functools.wraps(original)
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        given = inspect.signature(original).bind(self, *args, **kwargs).arguments.get("config")
        if not given and _is_ours(self.algo) and not Path(self.config).exists():
            self.config = str(hyperparams_file(self.algo))
        if given in SHIPPED_CONFIGS and not Path(given).exists():
            self.config = str(hyperparams_file(Path(given).stem))
        if not given and self.algo == MASKABLE_PPO and not Path(self.config).exists():
            self.config = str(Path(self.config).with_name("ppo.yml"))
        if self.optimize_hyperparameters and (self.custom_hyperparams or {}).get("checkpoint_dir"):
            raise ValueError("checkpoint_dir holds one run, so it does not go with -optimize. Use --storage instead.")

    initialise.finds_sb3_ext_hyperparams = True  # type: ignore[attr-defined]
    manager.__init__ = initialise


def _skip_frames_once(manager: Any) -> None:
    """An ``ALE/…-v5`` game skips four frames itself, and so does the ``AtariWrapper`` that the entries name."""
    read = manager.read_hyperparameters

    @functools.wraps(read)
    def read_and_mend(self: Any) -> Any:
        both = read(self)
        wrappers = str(both[0].get("env_wrapper"))
        skips_itself = gymnasium.spec(self.env_name.gym_id).kwargs.get("frameskip", 1) != 1
        if _is_ours(self.algo) and skips_itself and "AtariWrapper" in wrappers and "frame_skip" not in wrappers:
            self.env_kwargs = {"frameskip": 1} | both[0].get("env_kwargs", self.env_kwargs)
            self.eval_env_kwargs = {"frameskip": 1} | self.eval_env_kwargs
            for hyperparams in both:  # The second is saved, and ``enjoy`` reads it.
                hyperparams["env_kwargs"] = self.env_kwargs
        return both

    manager.read_hyperparameters = read_and_mend


def _keep_policy_kwargs_in_searches(manager: Any) -> None:
    """The Zoo lets a trial's ``net_arch`` replace all of an entry's ``policy_kwargs``, the optimiser's included."""
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER

    objective = manager.objective

    @functools.wraps(objective)
    def objective_with_entry(self: Any, trial: Any) -> float:
        if _is_ours(self.algo):
            kept = self._hyperparams.get("policy_kwargs", {})
            HYPERPARAMS_SAMPLER[self.algo] = functools.partial(search.sample, ALGORITHMS[self.algo][1], kept=kept)
        return objective(self, trial)

    manager.objective = objective_with_entry


def _is_ours(name: str) -> bool:
    from rl_zoo3.utils import ALGOS

    return name in ALGORITHMS and issubclass(ALGOS.get(name, object), ALGORITHMS[name][0])


def _register_minatar() -> None:
    """Importing MinAtar does not register its envs, so --gym-packages cannot."""
    if importlib.util.find_spec("minatar") and "MinAtar/Breakout-v1" not in gymnasium.registry:
        importlib.import_module("minatar.gym").register_envs()
