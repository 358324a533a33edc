"""Keeping the probe out of torch.compile, and torch.compile out of the probe."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def eager() -> AbstractContextManager[Any]:
    """Compiled code would skip the probe's hooks. Nothing is compiled until dynamo, a slow import, is in."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def outside_graphs(function: Callable[..., None], on_refusal: Callable[[], None]) -> Callable[..., None]:
    """`function`, never traced. Where fullgraph=True forbids that, `on_refusal` runs once in its place."""
    untraced = torch.compiler.disable(function)

    @torch.compiler.assume_constant_result
    def may_break_graph() -> bool:
        from torch._dynamo.symbolic_convert import InstructionTranslator

        if is_whole := InstructionTranslator.current_tx().one_graph:
            on_refusal()
        return not is_whole

    def call(*args: Any) -> None:
        if not torch.compiler.is_compiling() or may_break_graph():
            untraced(*args)

    return call
