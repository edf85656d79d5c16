"""Steps a ``torch.optim.Adam`` without its Python overhead, on the optimiser's own state."""

import operator

import torch
from torch import Tensor

from sb3_ext.engine.torch_private import fused_adam_, fused_adamw_, has_step_hooks

ONE = torch.ones(())  # Adding a Python number would make this tensor anew at each step.


def is_plain_adam(optimizer: torch.optim.Optimizer) -> bool:
    if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW) or len(optimizer.param_groups) != 1:
        return False
    group = optimizer.param_groups[0]
    customised = group["amsgrad"] or group["maximize"] or has_step_hooks(optimizer) or "step" in vars(optimizer)
    return not customised


class AdamState:
    """Adam's moments for the parameters that get a gradient. ``optimizer.state`` holds the same tensors."""

    def __init__(self, optimizer: torch.optim.Optimizer, parameters: list[Tensor]) -> None:
        self.group, self.parameters = optimizer.param_groups[0], parameters
        states = [optimizer.state[parameter] for parameter in parameters]
        self.counts = torch.tensor([float(state.get("step", 0)) for state in states], device=parameters[0].device)
        self.steps = list(self.counts)
        for parameter, state, step in zip(parameters, states, self.steps, strict=True):
            state["step"] = step
            for moment in ("exp_avg", "exp_avg_sq"):
                # Copied, since load_state_dict may share them with the model that they came from.
                state[moment] = torch.empty_like(parameter).copy_(state.get(moment, 0.0))
        self.means = [state["exp_avg"] for state in states]
        self.squares = [state["exp_avg_sq"] for state in states]

    def belongs_to(self, optimizer: torch.optim.Optimizer) -> bool:
        """False once the optimiser's state has been loaded, cleared or replaced."""
        held = [optimizer.state[parameter].get("exp_avg") for parameter in self.parameters]
        return optimizer.param_groups[0] is self.group and all(map(operator.is_, held, self.means))

    def constants(self) -> tuple[float, float, float, float, bool]:
        group = self.group
        return (*group["betas"], group["eps"], group["weight_decay"], group.get("decoupled_weight_decay", False))

    def fused_step(self, gradients: list[Tensor], divisor: Tensor | None = None, failed: Tensor | None = None) -> None:
        """One call of torch's fused kernel on ``gradients / divisor``, which does nothing if ``failed`` is 1."""
        beta1, beta2, eps, weight_decay, decoupled = self.constants()
        self.counts.add_(ONE if failed is None else 1 - failed)
        (fused_adamw_ if decoupled else fused_adam_)(
            self.parameters,
            gradients,
            self.means,
            self.squares,
            [],
            self.steps,
            lr=self.group["lr"],
            beta1=beta1,
            beta2=beta2,
            weight_decay=weight_decay,
            eps=eps,
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
            found_inf=failed,
        )

    def traced_step(self, gradients: list[Tensor], divisor: Tensor | None, failed: Tensor, rate: Tensor) -> None:
        """The same step in elementary operations, which the compiler fuses with the rest of the update."""
        beta1, beta2, eps, weight_decay, decoupled = self.constants()
        counts = self.counts.add_(1 - failed).double()
        scale = torch.ones_like(rate) if divisor is None else 1 / divisor
        step_sizes, corrections = (rate / (1 - beta1**counts)).float(), (1 - beta2**counts).rsqrt().float()
        # Joined into one tensor, these are computed once. Apart, the compiler works them out anew for every weight.
        factors = torch.cat([step_sizes, corrections, scale[None], failed[None]])
        step_sizes, corrections = factors[:-2].view(2, -1)
        scale, healthy = factors[-2], factors[-1] == 0
        tensors = zip(self.parameters, gradients, self.means, self.squares, strict=True)
        for index, (parameter, gradient, mean, square) in enumerate(tensors):
            gradient, decayed = gradient * scale, parameter
            if weight_decay and decoupled:
                decayed = parameter * (1 - rate * weight_decay)
            elif weight_decay:
                gradient = gradient + weight_decay * parameter
            new_mean = beta1 * mean + (1 - beta1) * gradient
            new_square = beta2 * square + (1 - beta2) * gradient * gradient
            stepped = decayed - step_sizes[index] * new_mean / (new_square.sqrt() * corrections[index] + eps)
            for old, new in ((parameter, stepped), (mean, new_mean), (square, new_square)):
                old.copy_(torch.where(healthy, new, old))
