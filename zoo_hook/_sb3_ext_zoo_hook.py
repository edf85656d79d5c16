"""Registers sb3_ext's algorithms as soon as RL Zoo is imported, since the Zoo has no plugin hook.

A ``.pth`` file imports this module at every interpreter start, so it loads nothing that Python has not already loaded.
Set ``SB3_EXT_NO_ZOO_HOOK=1`` to turn it off.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def _register() -> None:
    try:
        from sb3_ext import register

        register()
    except Exception as error:  # The Zoo's own algorithms must run whatever state sb3_ext is in.
        import warnings

        warnings.warn(f"sb3_ext could not add its algorithms to RL Zoo: {error!r}", stacklevel=2)


class _ZooFinder:
    """Finds ``rl_zoo3`` as the other finders would, and registers once its ``__init__`` has run."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "rl_zoo3":
            return None
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_register(module: "ModuleType") -> None:
            execute(module)
            if module.__name__ == name:
                _register()

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


if os.environ.get("SB3_EXT_NO_ZOO_HOOK", "").lower() in ("", "0", "false"):
    sys.meta_path.insert(0, _ZooFinder())
