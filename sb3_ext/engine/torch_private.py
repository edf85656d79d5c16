"""Every use of torch's private interfaces. If a release lacks one, eager training goes through the public ones."""

import operator
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.fx import GraphModule
from torch.utils.hooks import RemovableHandle

# By name, without the cost of ``Module.__getattr__``.
submodules = operator.attrgetter("_modules")
own_buffers = operator.attrgetter("_buffers")
own_parameters = operator.attrgetter("_parameters")
_tensor_hooks = operator.attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")
_step_hooks = operator.attrgetter("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")

try:
    from torch.nn.modules.module import (
        _global_backward_hooks,
        _global_backward_pre_hooks,
        _global_forward_hooks,
        _global_forward_pre_hooks,
    )
    from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

    foreach_norm = torch._foreach_norm
    foreach_mul_ = torch._foreach_mul_
    foreach_lerp_ = torch._foreach_lerp_
    fused_adam_ = torch._fused_adam_
    fused_adamw_ = torch._fused_adamw_
    run_backward = torch.autograd.Variable._execution_engine.run_backward
    _MODULE_PARTS = (
        "_modules _parameters _buffers _forward_hooks _forward_pre_hooks _backward_hooks _backward_pre_hooks"
    )
    operator.attrgetter(*_MODULE_PARTS.split())(nn.Identity())
    _tensor_hooks(torch.empty(0))
    HAS_SHORTCUTS = True
except (AttributeError, ImportError):
    HAS_SHORTCUTS = False

HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise") and torch.backends.cpu.get_cpu_capability()[:3] == "AVX"


def has_hooks(module: nn.Module) -> bool:
    """Whether calling ``module`` may do more than its ``forward`` and its scales."""
    if not HAS_SHORTCUTS or _global_forward_hooks or _global_forward_pre_hooks:
        return True
    if _global_backward_hooks or _global_backward_pre_hooks or module._backward_hooks or module._backward_pre_hooks:
        return True
    if module._forward_hooks or module._forward_pre_hooks:
        hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
        return len(hooks) > 1 or not hasattr(hooks[0], "is_scale")
    return False


def has_gradient_hooks(tensor: Tensor) -> bool:
    return not HAS_SHORTCUTS or any(_tensor_hooks(tensor))


def has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    try:
        return not HAS_SHORTCUTS or any(
            (*_step_hooks(optimizer), _global_optimizer_pre_hooks, _global_optimizer_post_hooks)
        )
    except AttributeError:
        return True


def hooks_ever_added() -> int:
    """A count over the whole process and every kind of hook. While it stands still, no hook is new."""
    return RemovableHandle.next_id


def _wants_bfloat16() -> bool:
    asked = hasattr(torch.backends.mkldnn, "matmul") and torch.backends.mkldnn.matmul.fp32_precision == "bf16"
    return asked and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.linear`` through oneDNN, with no gradient."""
    if _wants_bfloat16():  # torch's own switch takes effect only on CPUs with AMX, so the rounding is done here.
        product = torch.ops.mkldnn._linear_pointwise.default(inputs.bfloat16(), weight.bfloat16(), None, "none", [], "")
        return product.float() if bias is None else product + bias
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


def trace(function: Callable[..., list[Tensor]], inputs: list[Tensor]) -> GraphModule:
    """Run ``function`` for real and record its operations, those of backward passes included."""
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(function)(*inputs)
    for node in graph.graph.nodes:
        node.meta.clear()  # Inductor refuses the placeholders of a trace that ran on real tensors.
    return graph


def build_library(graph: GraphModule, inputs: list[Tensor], path: Path) -> None:
    """Compile ``graph`` with AOTInductor into a library at ``path`` that updates its inputs in place."""
    from torch._inductor import aot_compile, ir, lowering, mkldnn_ir

    # Inductor's own lowerings of oneDNN's product insist on constant weights.
    def lower_linear(*arguments: Any) -> Any:
        return ir.TensorBox.create(mkldnn_ir.LinearUnary.create(*arguments))

    def lower_linear_then(inputs: Any, other: Any, weight: Any, bias: Any, operation: str) -> Any:
        product = lower_linear(inputs, weight, bias, "none", [], "")
        return lowering.lowerings[getattr(torch.ops.aten, operation).Tensor](product, other)

    lowerings: dict[Any, Any] = {}
    if HAS_ONEDNN:
        operator = torch.ops.mkldnn._linear_pointwise
        lowerings = {operator.default: lower_linear, operator.binary: lower_linear_then}
    options = {
        "aot_inductor.output_path": str(path),
        "cpp.threads": torch.get_num_threads(),
        "fallback_random": True,
    }
    silenced = mock.patch.object(ir.log, "disabled", True)  # It reports each operation that it cannot fuse.
    with mock.patch.dict(lowering.lowerings, lowerings), silenced, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        aot_compile(graph, tuple(tensor.detach() for tensor in inputs), options=options)
    # Operations with no C interface are listed in a file that the runner expects under the library's name.
    for listing in path.parent.rglob("*.wrapper.json"):
        listing.replace(path.with_suffix(".json"))


def load_library(path: Path) -> Callable[[list[Tensor]], list[Tensor]]:
    runner: Any = torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1)
    return runner.run
