"""Turns gradients into a step: Adam, with Muon for the convolutions where the recipe asks for it."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cpnet.runtime.hardware import reduced_precision
from cpnet.training.recipes import Recipe

MUON_MIN_SIDE = 16


class Optimisers:
    """Steps all of a network's trained parameters. The network must be on its device, with channels last."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.max_gradient_norm = recipe.max_gradient_norm
        self.trained: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
        # Muon takes matrices only, so it is given views of the kernels.
        self.matrices = {
            kernel: _as_matrix(kernel.detach())
            for kernel in self.trained
            if recipe.optimiser == "muon" and kernel.ndim == 4 and min(kernel.shape[:2]) >= MUON_MIN_SIDE
        }
        front = {parameter for name, parameter in network.named_parameters() if name.startswith("front.")}

        def groups(members: dict[Tensor, Tensor], **settings: float) -> list[dict[str, Any]]:
            return [
                {"params": chosen, "rate": rate, **settings}
                for is_front, rate in ((True, recipe.front_rate), (False, 1.0))
                if (chosen := [given for own, given in members.items() if (own in front) == is_front])
            ]

        plain = groups({p: p for p in self.trained if p.ndim > 1 and p not in self.matrices})
        plain += groups({p: p for p in self.trained if p.ndim <= 1}, weight_decay=0.0)
        self.members: dict[str, torch.optim.Optimizer] = {
            "adam": torch.optim.AdamW(plain, weight_decay=recipe.weight_decay, foreach=True)
        }
        if self.matrices:
            self.members["muon"] = torch.optim.Muon(
                groups(self.matrices), weight_decay=recipe.weight_decay, adjust_lr_fn="match_rms_adamw"
            )

    def step(self, learning_rate: float, scaler: torch.amp.GradScaler) -> None:
        """Clip the gradients and apply them."""
        for kernel, matrix in self.matrices.items():
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for optimiser in self.members.values():
            scaler.unscale_(optimiser)
            for group in optimiser.param_groups:
                group["lr"] = learning_rate * group["rate"]
        norm = nn.utils.clip_grad_norm_(self.trained, self.max_gradient_norm) if self.max_gradient_norm else None
        # The scaler skips only the optimiser whose gradients overflowed, but clipping has spread that to all.
        overflowed = scaler.is_enabled() and norm is not None and not norm.isfinite()
        with nullcontext() if reduced_precision(self.trained[0].device) == torch.bfloat16 else _WithoutBfloat16():
            for optimiser in () if overflowed else self.members.values():
                scaler.step(optimiser)
        scaler.update()

    def moments(self) -> dict[str, dict[str, Tensor]]:
        """Return the optimisers' state, for a checkpoint."""
        return {
            f"{name}.{index}": tensors
            for name, optimiser in self.members.items()
            for index, tensors in optimiser.state_dict()["state"].items()
        }

    def restore(self, moments: dict[str, dict[str, Tensor]]) -> None:
        """Load the state that `moments` gave."""
        for name, optimiser in self.members.items():
            own = {int(key.split(".")[1]): tensors for key, tensors in moments.items() if key.startswith(name)}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": own})


class _WithoutBfloat16(TorchFunctionMode):
    """Muon always multiplies in bfloat16. Where that is emulated, it takes as long as the rest of a training step."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        wider = {"dtype": torch.float32} if options.get("dtype") is torch.bfloat16 else {}
        return function(*arguments, **options | wider)


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)
