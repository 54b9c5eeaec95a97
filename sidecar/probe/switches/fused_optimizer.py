"""Update all the weights in one kernel."""

from __future__ import annotations

from typing import Any

from ..trial.imports import Imports
from ..trial.wrapping import adjust
from .base import Switch

KINDS = ("Adam", "AdamW", "SGD")


class FusedOptimizer(Switch):
    name = "fused-optimizer"

    def start(self, imports: Imports) -> None:
        for kind in KINDS:
            adjust(getattr(self.torch.optim, kind), "__init__", self._change)

    def _change(self, given: dict[str, Any]) -> None:
        kind = type(given["self"])
        is_plain = kind.__module__.startswith("torch.optim.") and not given.get("differentiable")
        code = "fused=True, foreach=False" if given.get("foreach") else "fused=True"  # PyTorch refuses both at once.
        if is_plain and not given.get("fused") and self.applies_here(optimizer=kind.__name__, code=code):
            given["fused"] = True
            given["foreach"] = None
