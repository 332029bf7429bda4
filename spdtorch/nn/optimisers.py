"""Projected steps for torch's own optimisers, which know nothing of manifolds.

Torch calls these two hooks around every optimiser's step. They touch only parameters on our manifolds: the
gradient loses the part that points off the manifold, and after the step the parameter is projected back.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from spdtorch.nn.manifolds import SPD, RiemannianOptimiser, Stiefel

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _unprotected(optimiser: Optimizer) -> list[Any]:
    """Return the parameters that this optimiser would move off our manifolds."""
    if isinstance(optimiser, RiemannianOptimiser):
        return []
    parameters = (p for group in optimiser.param_groups for p in group["params"])
    return [p for p in parameters if isinstance(getattr(p, "manifold", None), SPD | Stiefel)]


@torch.no_grad()
def _project_gradients(parameters: list[Any]) -> None:
    # Adam scales each entry on its own, which would turn the part normal to the manifold into a drift along it.
    for p in parameters:
        if p.grad is not None:
            p.grad.copy_(p.manifold.proju(p, p.grad))


def _before_step(optimiser: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments | None:
    parameters = _unprotected(optimiser)
    closure: Callable[[], Any] | None = args[1] if len(args) > 1 else kwargs.get("closure")
    if not (parameters and callable(closure)):
        _project_gradients(parameters)
        return None

    def projected() -> Any:  # the gradients do not exist until the optimiser calls this
        loss = closure()
        _project_gradients(parameters)
        return loss

    return (
        ((args[0], projected, *args[2:]), kwargs)
        if len(args) > 1
        else (args, kwargs | {"closure": projected})
    )


@torch.no_grad()
def _after_step(optimiser: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for p in _unprotected(optimiser):
        if p.grad is not None:
            p.proj_()


def register_hooks() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
