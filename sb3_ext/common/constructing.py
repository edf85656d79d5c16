"""From constructor arguments to a checked model with SB3's networks."""

from typing import Any, ClassVar

from gymnasium import spaces
from stable_baselines3.common.base_class import maybe_make_env

from sb3_ext.common import settings
from sb3_ext.common.resuming import DEFAULT_CHECKPOINT_INTERVAL, Resuming
from sb3_ext.common.settings import Count, Either, Rule
from sb3_ext.common.spaces import check_spaces, policy_for


class Constructing(Resuming):
    """A subclass gives each of its arguments a rule in ``setting_rules``, and calls ``_store`` from its constructor."""

    setting_rules: ClassVar[dict[str, Rule]] = {
        "learning_rate": settings.Scheduled(settings.NON_NEGATIVE),
        "gamma": settings.FRACTION,
        "max_grad_norm": settings.Number(0, ends="(]"),
        "seed": Either(settings.nothing, Count(0, 2**32 - 1)),
        "use_sde": settings.flag,
        "sde_sample_freq": Count(-1),
        "_stats_window_size": Count(),
        "policy_kwargs": settings.policy_arguments,
        "compile": Either(settings.AUTO, settings.flag),
        "checkpoint_dir": Either(settings.nothing, settings.path),
        "checkpoint_interval": Count(),
    }
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]]
    # What to suggest for any other action space.
    action_space_hint: ClassVar[str] = ""

    def _store(self, parent: type, arguments: dict[str, Any], **fixed: Any) -> None:
        """Run SB3's ``parent`` constructor on the ``arguments`` that it knows, and keep the others as attributes."""
        arguments = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        if arguments["checkpoint_interval"] != DEFAULT_CHECKPOINT_INTERVAL and arguments["checkpoint_dir"] is None:
            settings.check("checkpoint_interval", arguments["checkpoint_interval"], Count())
            raise ValueError("checkpoint_interval has no effect without checkpoint_dir.")
        if arguments["env"] is None and arguments["_init_setup_model"]:
            raise ValueError("env must be an environment or its id, not None.")
        if (env := arguments["env"]) is not None:
            arguments["env"] = env = maybe_make_env(env, arguments["verbose"])
            check_spaces(type(self).__name__, env, self.action_spaces, self.action_space_hint)
            if arguments["policy"] == "auto":
                arguments["policy"] = policy_for(env)
        inherited = settings.arguments_for(parent, arguments | fixed)
        parent.__init__(self, **inherited)  # type: ignore[misc]
        for name in arguments.keys() - inherited.keys() - {"_init_setup_model"}:
            setattr(self, name, arguments[name])

    def _check_settings(self) -> None:
        for name, rule in self.setting_rules.items():
            if name in vars(self):
                setattr(self, name, settings.check(name.lstrip("_"), getattr(self, name), rule))

    def _setup_model(self) -> None:
        self._check_settings()
        # SB3's policies write to the dicts that they are given.
        policy_kwargs, self.policy_kwargs = self.policy_kwargs, self._policy_arguments()
        try:
            self._set_up_sb3()
        finally:
            self.policy_kwargs = policy_kwargs

    def _policy_arguments(self) -> dict[str, Any]:
        return settings.copy_containers(self.policy_kwargs)

    def _set_up_sb3(self) -> None:
        super()._setup_model()  # type: ignore[safe-super]
