"""From names to complete settings, with every mistake that can be found before training."""

import importlib
import json
from dataclasses import dataclass

import gymnasium as gym
from rl_zoo3 import ALGOS

from sb3_ext.compare.errors import StudyError, unknown_name
from sb3_ext.compare.record import Entry
from sb3_ext.compare.running.experiment import build_once, read_zoo_settings
from sb3_ext.compare.study import Study, Variant
from sb3_ext.compare.values import overridden, plain_settings
from sb3_ext.zoo import register


@dataclass(frozen=True)
class Request:
    """An entry, with the budget that its hyperparameter file gives it, if any."""

    entry: Entry
    own_timesteps: int | None


def resolve(study: Study) -> list[Request]:
    register()
    for package in study.gym_packages:
        try:
            importlib.import_module(package)
        except (ImportError, TypeError) as error:
            raise StudyError(f"cannot import {package!r} of gym_packages, which takes module names: {error}") from None
    algos = [variant.algo for variant in study.variants]
    unknown = [unknown_name("algorithm", algo, ALGOS) for algo in algos if algo not in ALGOS]
    unknown += [unknown_name("environment", env, gym.registry) for env in study.envs if env not in gym.registry]
    if unknown:
        raise StudyError("\n".join(map(str, unknown)))

    requests, problems = [], []
    for env in study.envs:
        for variant in study.variants:
            if variant.settings is not None and env not in variant.settings:
                continue
            try:
                request = _request(study, variant, env)
                build_once(request.entry)
                requests.append(request)
            except Exception as error:  # Constructors and envs are free to refuse with any exception.
                problems.append(f"{variant.label} cannot run on {env}: {type(error).__name__}: {error}")
    if problems:
        raise StudyError("\n".join(problems))
    return requests


def _request(study: Study, variant: Variant, env: str) -> Request:
    if variant.settings is None:
        settings, untuned = read_zoo_settings(variant.algo, env, variant.conf)
    else:
        settings, untuned = variant.settings[env], False
    hyperparams = plain_settings("its hyperparameters", settings)
    own_timesteps = hyperparams.pop("n_timesteps", None)
    hyperparams = dict(sorted(overridden(overridden(hyperparams, study.params), variant.params).items()))
    entry = Entry(variant.label, variant.algo, env, study.seeds, hyperparams, untuned, study.first_seed)
    return Request(entry, own_timesteps and int(own_timesteps))


def env_definition(env: str) -> str:
    spec = gym.spec(env)
    arguments = {"max_episode_steps": spec.max_episode_steps, **spec.kwargs}
    # The repr of an object may hold its address, which differs in every process.
    return json.dumps(arguments, default=lambda value: type(value).__name__, skipkeys=True)


def default_baseline(entries: list[Entry]) -> str:
    established = [entry for entry in entries if not ALGOS[entry.algo].__module__.startswith("sb3_ext.")]
    return (established or entries)[0].label
