"""Runs an algorithm's update function, eagerly or as one compiled graph."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from sb3_ext.engine import compiler
from sb3_ext.engine.compiler import CompileError
from sb3_ext.engine.descent import Descent, NonFiniteError
from sb3_ext.engine.torch_private import has_gradient_hooks, has_hooks

Results = dict[str, Tensor]


class Compiled(NamedTuple):
    run: Callable[[list[Tensor]], list[Tensor]]
    result_names: list[str]
    descents: list[Descent]  # Those whose state it takes: another graph may bring more into use.


class Step:
    """An update function, with the state that it reads and changes.

    The function takes tensors and floats, which may differ from call to call, alone or in dicts and named tuples.
    Any other argument, and each set of shapes, selects a graph of its own. It returns a dict of tensors.

    :param network: holds the parameters and buffers that the update uses
    :param descents: the optimisers that it steps
    :param extras: any other tensors that it uses
    """

    def __init__(
        self,
        update: Callable[..., Results],
        network: nn.Module,
        descents: Sequence[Descent],
        extras: Sequence[Tensor] = (),
    ) -> None:
        self.update, self.network, self.descents, self.extras = update, network, descents, extras
        self.mode: Literal["eager", "try", "require"] = "eager"
        self._gave_up = False
        self._graphs: dict[tuple[Any, ...], Compiled] = {}
        self._constants: object = None
        self._layouts: object = None
        self._weights: list[Tensor] = []
        self._scalars: dict[int, tuple[float, Tensor]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_graphs": {}}

    @property
    def is_compiled(self) -> bool:
        return self.mode != "eager" and bool(self._graphs)

    def configure(self, mode: Literal["eager", "try", "require"], owner: object = None) -> None:
        """Choose how to run: with "try", an update that cannot be compiled warns once and runs eagerly.

        :param owner: the algorithm, which "try" also needs to be one of ours
        """
        self.mode = "eager" if mode == "try" and self._gave_up else mode
        self._weights = self._current_weights()
        layouts = [(weight.shape, weight.stride(), weight.dtype, weight.device) for weight in self._weights]
        if layouts != self._layouts or self._has_hooks():
            self._layouts, self._graphs = layouts, {}
        if self.mode == "try":
            custom = next(filter(_is_custom, [*self.network.modules(), owner or self]), None)
            if custom is not None:
                reason = f"a graph would freeze the Python state of {type(custom).__name__}"
                self._give_up(CompileError(f"{reason}. If it has none, pass compile=True"))

    def __call__(self, *arguments: Any) -> Results:
        if self.mode == "eager":
            return self.update(*arguments)
        inputs: list[Tensor] = []
        signature = self._flatten(arguments, inputs)
        constants = [descent.constants() for descent in self.descents]
        if constants != self._constants:
            self._constants, self._graphs = constants, {}
        if signature not in self._graphs:
            try:
                self._graphs[signature] = self._compile(arguments, inputs)
            except NonFiniteError:
                raise
            except Exception as error:
                self._give_up(error)
                return self.update(*arguments)
        run, names, descents = self._graphs[signature]
        results = run(inputs + self._state(descents))
        self.check()
        return dict(zip(names, results, strict=True))

    def check(self) -> None:
        """Raise ``NonFiniteError`` if an update was skipped on the device."""
        for failure in [descent.take_failure() for descent in self.descents]:
            if failure is not None:
                raise failure

    def _has_hooks(self) -> bool:
        return any(map(has_hooks, self.network.modules())) or any(map(has_gradient_hooks, self._weights))

    def _current_weights(self) -> list[Tensor]:
        return [*self.network.parameters(), *self.network.buffers(), *self.extras]

    def _state(self, descents: list[Descent]) -> list[Tensor]:
        state = self._weights
        for descent in descents:
            state = state + descent.state()
        return state

    def _flatten(self, values: Any, inputs: list[Tensor]) -> tuple[Any, ...]:
        """Append the tensors among ``values`` to ``inputs``, and return all else that a graph depends on."""
        signature: list[Any] = []
        for value in values:
            if isinstance(value, Tensor):
                inputs.append(value.contiguous())
                signature += value.shape, value.dtype
            elif isinstance(value, float):
                held = self._scalars.get(len(inputs))
                if held is None or held[0] != value:
                    held = self._scalars[len(inputs)] = value, torch.tensor(value, dtype=torch.float32)
                inputs.append(held[1])
                signature.append(float)
            elif isinstance(value, dict):
                signature += tuple(value), self._flatten(value.values(), inputs)
            else:
                signature.append(self._flatten(value, inputs) if isinstance(value, tuple) else value)
        return tuple(signature)

    def _compile(self, arguments: tuple[Any, ...], inputs: list[Tensor]) -> Compiled:
        self._check_compilable()
        with self._rehearsal():
            names = list(self.update(*arguments))  # Creates the optimisers' state.
        descents = [descent for descent in self.descents if descent.state()]
        # Copies, so that one tensor passed twice is traced as two inputs.
        copies = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]

        def flat_update(*tensors: Tensor) -> list[Tensor]:
            return list(self.update(*_substitute(arguments, iter(tensors))).values())

        graphs = []
        for _ in range(2 if any(map(_is_custom, self.network.modules())) else 1):
            with self._rehearsal(tracing=True):
                examples = copies + self._state(descents)
                graphs.append(compiler.trace(flat_update, examples))
        if graphs[0].code != graphs[-1].code:
            raise CompileError("a network computes something different at each call")
        run = compiler.build(graphs[0], examples)
        with self._rehearsal():
            run(inputs + self._state(descents))  # A library that cannot run must fail here, where nothing is lost.
        return Compiled(run, names, descents)

    def _check_compilable(self) -> None:
        if not all(weight.is_cpu for weight in self._weights):
            raise CompileError("only updates on the CPU are compiled")
        if self._has_hooks():
            raise CompileError("a network has hooks, which a compiled step would not call")
        for descent in self.descents:
            if descent.constants() is None:
                name = type(descent.optimizer).__name__
                raise CompileError(f"the optimiser ({name}) is not a plain Adam or AdamW with one parameter group")

    @contextmanager
    def _rehearsal(self, tracing: bool = False) -> Iterator[None]:
        """Undo whatever the block does to weights, optimisers and the random state."""
        weights = [weight.detach().clone() for weight in self._weights]
        buffers = [(module, dict(module.named_buffers(recurse=False))) for module in self.network.modules()]
        optimizers = [copy.deepcopy(descent.optimizer.state_dict()) for descent in self.descents]
        for descent in self.descents:
            descent.tracing = tracing
        try:
            with torch.random.fork_rng(devices=[]):
                yield
            if list(map(id, self._current_weights())) != list(map(id, self._weights)):
                raise CompileError("a network replaces a buffer instead of updating it in place")
        finally:
            for module, originals in buffers:
                for name, buffer in originals.items():
                    setattr(module, name, buffer)
            for weight, original in zip(self._weights, weights, strict=True):
                weight.grad = None
                weight.detach().copy_(original)
            for descent, state in zip(self.descents, optimizers, strict=True):
                descent.tracing = False
                descent.optimizer.load_state_dict(state)

    def _give_up(self, error: Exception) -> None:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        if self.mode == "require":
            raise CompileError(f"compile=True, but the update cannot be compiled: {reason}") from error
        self.mode, self._gave_up = "eager", True
        warnings.warn(f"The update runs eagerly, since it cannot be compiled: {reason}", stacklevel=2)


def _is_custom(module: object) -> bool:
    return not type(module).__module__.startswith(("torch.", "stable_baselines3.", "sb3_ext."))


def _substitute(value: Any, tensors: Iterator[Tensor]) -> Any:
    """``value`` with its tensors and floats replaced by ``tensors``, in the order of ``Step._flatten``."""
    if isinstance(value, Tensor | float):
        return next(tensors)
    if isinstance(value, dict):
        return {key: _substitute(item, tensors) for key, item in value.items()}
    if isinstance(value, tuple):
        items = [_substitute(item, tensors) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    return value
