"""ModularDQN and its presets."""

import math
import warnings
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from sb3_ext import dqn
from sb3_ext.validation import departures
from sb3_ext.validation.checks import StepCheck, Trial
from sb3_ext.validation.departures import Allowed, Departure
from sb3_ext.validation.reference import q_targets
from sb3_ext.validation.reference.action_values import boltzmann_entropy, midpoints
from sb3_ext.validation.reference.calculus import Weights, descend, gradient, shorten
from sb3_ext.validation.reference.q_network import QNetwork
from sb3_ext.validation.steps import priorities, task
from sb3_ext.validation.steps.bench import GAMMA, LEARNING_RATE, Bench, Update, replay_bench
from sb3_ext.validation.steps.dqn import CLOCK, N_QUANTILES, target_clock
from sb3_ext.validation.steps.temperature import ALPHA, TUNED, temperature_gradient, watch_temperature

ATOMS = np.linspace(-2, 3, 6)  # Some targets fall beyond either end.
MUNCHAUSEN_SCALE, MUNCHAUSEN_FLOOR = 0.8, -0.7
TARGET_ENTROPY = 0.2
SETTINGS = {
    "n_atoms": len(ATOMS),
    "v_min": ATOMS[0],
    "v_max": ATOMS[-1],
    "n_quantiles": N_QUANTILES,
    "munchausen_scale": MUNCHAUSEN_SCALE,
    "munchausen_clip": MUNCHAUSEN_FLOOR,
    "target_entropy": TARGET_ENTROPY,
}


@dataclass(frozen=True)
class Options:
    """What the reference computes. It is never read from the model, so an option that does nothing fails."""

    distribution: str | None = None
    double: bool = False
    ent_coef: float | str | None = None
    munchausen: bool = False
    dueling: str | None = None
    noisy: bool = False
    prioritized: bool = False
    priority_mode: str = "proportional"
    n_steps: int = 1
    max_grad_norm: float = math.inf
    loss: str = "mse"
    auto_scale: bool = False

    def chosen(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value != getattr(Options, name)}

    def formulas(self) -> str:
        uses = {
            "dqn.c51": self.distribution == "categorical",
            "dqn.quantile": self.distribution == "quantile",
            "dqn.implicit": self.distribution == "implicit",
            "dqn.target": not self.double and self.ent_coef is None,
            "dqn.double": self.double,
            "soft.iteration": self.ent_coef and not self.munchausen,
            "soft.auto": self.ent_coef == TUNED,
            "dqn.munchausen": self.munchausen,
            "dqn.dueling.atoms" if self.distribution else "dqn.dueling": self.dueling,
            "dqn.noisy": self.noisy,
            "dqn.rank" if self.priority_mode == "rank" else "dqn.per": self.prioritized,
            "dqn.priority": self.prioritized,
            "scale.units": self.auto_scale,
            "dqn.nstep": self.n_steps > 1,
        }
        return " ".join(name for name, used in uses.items() if used)

    def departures(self) -> tuple[Departure, ...]:
        applies = {
            departures.HUBER: self.distribution is None and self.loss == "huber",
            departures.GRADIENT_CLIPPING: self.max_grad_norm < math.inf,
        }
        return tuple(departure for departure, applied in applies.items() if applied)


def q_bench(seed: int, algorithm: Any, **settings: Any) -> Bench:
    return replay_bench(algorithm, task.discrete(), seed, **SETTINGS | {"max_grad_norm": math.inf} | settings)


def reference_backup(options: Options, update: Update) -> q_targets.Backup:
    def network(name: str, draw: int) -> QNetwork:
        """Each network has its own noise and its own fractions."""
        fixed = {None: np.zeros(1), "categorical": ATOMS, "quantile": midpoints(N_QUANTILES)}
        atoms = update.noise.uniform[draw] if options.distribution == "implicit" else fixed[options.distribution]
        noise = update.noise.normal[draw] if options.noisy else None
        return QNetwork(name, options.distribution, options.dueling, atoms, noise)

    alpha = None if options.ent_coef is None else ALPHA
    munchausen = (MUNCHAUSEN_SCALE if options.munchausen else 0, MUNCHAUSEN_FLOOR)
    return q_targets.Backup(network("q_net", 0), network("q_net_target", 1), options.double, alpha, munchausen)


def modular_dqn(seed: int, algorithm: Any, options: Options, **passed: Any) -> Trial:
    """:param passed: the options that the constructor gets; a preset must supply the others itself"""
    bench = q_bench(seed, algorithm, **passed, **priorities.SETTINGS if options.prioritized else {})
    replay = priorities.prioritize(bench)
    if options.ent_coef == TUNED:
        watch_temperature(bench)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*v_min")  # The support is narrow on purpose.
        update = bench.train_on_replay()

    before, backup = update.before, reference_backup(options, update)
    batch = backup.batch(before, bench.experience(), update.rows, GAMMA, options.n_steps)
    targets = backup.targets(before, batch)
    importance = replay.importance(update.rows)
    q_values = backup.online.mean(backup.online.outputs(before, batch.observations))
    entropy = np.average(boltzmann_entropy(q_values, ALPHA), weights=importance)

    rounded = options.loss == "huber" and options.distribution is not None

    def reference(allowed: Allowed) -> Weights:
        def loss(weights: Weights) -> float:
            losses = q_targets.losses(backup.online, weights, batch, targets, rounded or departures.HUBER in allowed)
            return (importance * losses).mean()

        limit = options.max_grad_norm if departures.GRADIENT_CLIPPING in allowed else math.inf
        slopes = shorten(gradient(loss, before, "q_net."), limit)
        return descend(before, slopes | temperature_gradient(before, entropy - TARGET_ENTROPY, allowed), LEARNING_RATE)

    new_errors = q_targets.priorities(backup.online, before, batch, targets, rounded)
    return replay.also_check(update.trial(reference), update.rows, new_errors)


def check(algorithm: Any, preset: dict[str, Any], **passed: Any) -> StepCheck:
    """:param preset: what the class promises to switch on"""
    options = Options(**preset | passed)
    # Tuning may change these defaults; they are not part of a preset's promise.
    passed = {name: getattr(options, name) for name in ("n_steps", "priority_mode") if name not in preset} | passed
    checked = ", ".join(f"{name}={value}" for name, value in options.chosen().items()) or "all options off"
    experiment = partial(modular_dqn, algorithm=algorithm, options=options, **passed)
    return StepCheck(algorithm.__name__, options.formulas(), checked, experiment, options.departures())


def frequency_check(formula: str, mode: str) -> StepCheck:
    experiment = partial(priorities.frequencies, make_bench=partial(q_bench, algorithm=dqn.PrioritizedDQN), mode=mode)
    # The tolerance covers stratified sampling, which is off by up to one draw per transition.
    return StepCheck("PrioritizedDQN", formula, f"frequencies in 32,768 draws, {mode}", experiment, tolerance=3e-3)


combined = partial(check, dqn.ModularDQN, {})
C51 = {"distribution": "categorical"}
RAINBOW = C51 | {"double": True, "dueling": "mean", "noisy": True, "prioritized": True, "n_steps": 3}
MUNCHAUSEN = {"munchausen": True, "ent_coef": ALPHA}

CHECKS = (
    combined(),
    combined(loss="huber"),
    combined(loss="huber", distribution="quantile", prioritized=True),
    combined(n_steps=3, max_grad_norm=0.1),
    combined(auto_scale=True),
    combined(auto_scale=True, distribution="quantile", double=True, dueling="max", prioritized=True, n_steps=3),
    combined(auto_scale=True, ent_coef=ALPHA, noisy=True, n_steps=3),
    combined(auto_scale=True, **RAINBOW),
    combined(**MUNCHAUSEN),
    # With the presets below, each head meets each backup, both kinds of dueling, noise and priorities.
    combined(**MUNCHAUSEN, dueling="mean", n_steps=3),
    combined(**C51, ent_coef=ALPHA, dueling="max"),
    combined(**C51, **MUNCHAUSEN, n_steps=3),
    combined(distribution="quantile", double=True, dueling="max", noisy=True),
    combined(distribution="quantile", ent_coef=TUNED, prioritized=True),
    combined(distribution="quantile", **MUNCHAUSEN, dueling="mean"),
    combined(distribution="implicit", double=True, dueling="max"),
    combined(distribution="implicit", ent_coef=ALPHA, dueling="mean", prioritized=True),
    combined(distribution="implicit", **MUNCHAUSEN, noisy=True, n_steps=3),
    StepCheck(
        "ModularDQN", "dqn.target", CLOCK, partial(target_clock, algorithm=dqn.ModularDQN), (departures.TARGET_CLOCK,)
    ),
    check(dqn.DoubleDQN, {"double": True}),
    check(dqn.DuelingDQN, {"dueling": "max"}),
    check(dqn.DuelingDQN, {}, dueling="mean"),
    check(dqn.NoisyDQN, {"noisy": True}),
    check(dqn.PrioritizedDQN, {"prioritized": True}),
    check(dqn.PrioritizedDQN, {"prioritized": True}, priority_mode="rank"),
    frequency_check("dqn.per", "proportional"),
    frequency_check("dqn.rank", "rank"),
    check(dqn.DistributionalDQN, C51),
    check(dqn.DistributionalDQN, {}, distribution="quantile"),
    check(dqn.DistributionalDQN, {}, distribution="implicit"),
    check(dqn.Rainbow, RAINBOW),
    check(dqn.SoftDQN, {}, ent_coef=ALPHA),
    check(dqn.SoftDQN, {}, ent_coef=ALPHA, n_steps=3),
    check(dqn.SoftDQN, {}, ent_coef=TUNED),
)
