"""Every private name of torch that gbias relies on. `make oldest-test` tries them on the oldest torch."""

import copy
import sys
from collections.abc import Callable, MutableMapping
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

Node = Any
"""A step of the autograd graph. Each kind has attributes of its own."""

Convolution, Normalisation = nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase
COMPILED_CHILD = "_orig_mod"
NATIVE_HOMES, HOMES_OF_COMPILERS = ("torch", "torch._C"), ("torch._dynamo", "torch._ops")


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def parameters_of(module: nn.Module) -> MutableMapping[str, Any]:
    return module._parameters


def buffers_of(module: nn.Module) -> MutableMapping[str, Any]:
    return module._buffers


def children_of(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """`named_children` hashes each module, which takes milliseconds for escnn's bases."""
    return [(name, child) for name, child in module._modules.items() if child is not None]


def pre_hooks_of(module: nn.Module) -> tuple[dict[int, Any], dict[int, Any]]:
    """The hooks by their ids, and the ids of those that take keywords."""
    return module._forward_pre_hooks, module._forward_pre_hooks_with_kwargs


def forward_hooks_of(module: nn.Module) -> tuple[dict[int, Any], dict[int, Any]]:
    return module._forward_pre_hooks, module._forward_hooks


def drop_backward_hooks(module: nn.Module) -> None:
    vars(module)["_backward_hooks"].clear()
    vars(module)["_backward_pre_hooks"].clear()


def call_with_own_hooks(change: Callable[[Any], Any]) -> Callable[..., Any]:
    """A module's `__call__`, with `change` of the global forward hooks, and with no global backward hook."""
    call = nn.Module._call_impl
    names: dict[str, Any] = dict(call.__globals__, _global_backward_hooks={}, _global_backward_pre_hooks={})
    for kind in ("_global_forward_pre_hooks", "_global_forward_hooks"):
        names[kind] = change(dict(names[kind]))
    own = FunctionType(call.__code__, names)

    def call_module(module: nn.Module, /, *args: object, **kwargs: object) -> object:
        overriding = type(module)._call_impl
        return (own if overriding is call else overriding)(module, *args, **kwargs)

    return call_module


def drop_global_pre_hook(hook: object) -> None:
    hooks = nn.modules.module._global_forward_pre_hooks
    for key in [key for key, each in hooks.items() if each is hook]:
        del hooks[key]


def has_global_pre_hooks() -> bool:
    return bool(nn.modules.module._global_forward_pre_hooks)


def route_calls(module: nn.Module, through: Callable[..., Any] | None) -> None:
    """In the place where `module.compile()` puts its function."""
    vars(module)["_compiled_call_impl"] = through and partial(through, module)


def results_of(node: Node) -> list[Any]:
    """The `shape` and `dtype` of each tensor that the step returned."""
    return node._input_metadata


def index_into_rows(node: Node, rows: int) -> Tensor | None:
    """The index with which this step reads from, or adds to, axis 0 of a tensor with so many rows."""
    kind = type(node).__name__
    if kind == "IndexBackward0" and node._saved_self_sym_sizes[0] == rows:
        index, *others = node._saved_indices
        is_plain = index is not None and index.ndim == 1 and not others
        return index if is_plain and index.dtype in (torch.int64, torch.int32) else None
    if kind == "IndexSelectBackward0" and node._saved_dim == 0 and node._saved_self_sym_sizes[0] == rows:
        return node._saved_index.flatten()
    if kind in ("ScatterAddBackward0", "IndexAddBackward0") and node._saved_dim == 0:
        index = node._saved_index
        if index.ndim and node._input_metadata[0].shape[0] == rows:
            return index[(slice(None), *[0] * (index.ndim - 1))]
    return None


def is_checkpoint(node: Node) -> bool:
    """Whether it is one of torch's own reentrant checkpoints."""
    from torch.utils import checkpoint  # In older torch it imports sympy.

    return (
        getattr(getattr(node, "_forward_cls", None), "backward", None) is checkpoint.CheckpointFunction.backward
    )


def replace_backward(node: Node, function: type[torch.autograd.Function]) -> None:
    node._forward_cls = function


def is_inside_function() -> bool:
    """The forward of an autograd Function, as in a reentrant checkpoint, turns off both kinds of gradient."""
    return not (torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_traced() -> bool:
    """Whether the tensors of this call only stand in for data, as under torch.export."""
    keys = torch._C._TorchDispatchModeKey
    has_tracer = any(torch._C._get_dispatch_mode(key) is not None for key in (keys.FAKE, keys.PROXY))
    return has_tracer or torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_under_transform() -> bool:
    """One of torch.func."""
    return torch._C._are_functorch_transforms_active()


def graph_in_the_making() -> tuple[bool, bool]:
    """While dynamo traces: whether the graph is for export, and whether a break in it is an error."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    tracer = InstructionTranslator.current_tx()
    is_strict = getattr(sys.modules["torch._dynamo.utils"], "_get_error_on_graph_break", bool)()
    return tracer.export or getattr(torch.compiler, "is_exporting", bool)(), tracer.one_graph or is_strict


Switch = tuple[Callable[[Any], object], Any, Any]
"""What sets one of torch's settings, its value now, and the value that is wanted."""


def switches_to_eager() -> list[Switch]:
    """Of the whole process. Compiled code skips hooks, and the cache would keep a copy's weights."""
    switches: list[Switch] = [(partial(setattr, parametrize, "_cache_enabled"), parametrize._cache_enabled, 0)]
    if (frames := sys.modules.get("torch._dynamo.eval_frame")) is not None:  # Or else nothing is compiled.
        switches.append(
            (partial(setattr, frames, "_stance"), frames._stance, frames.DynamoStance("force_eager"))
        )
    return switches


def switches_to_full_float32() -> list[Switch]:
    """Of the whole process. Newer torch has a setting for each kind of operation, and refuses the old ones."""
    backends: Any = torch.backends
    if not hasattr(backends.cudnn, "conv"):
        return [
            (torch.set_float32_matmul_precision, torch.get_float32_matmul_precision(), "highest"),
            (partial(setattr, backends.cudnn, "allow_tf32"), backends.cudnn.allow_tf32, False),
        ]
    kinds = (
        backends.cuda.matmul,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
        backends.cudnn.conv,
        backends.cudnn.rnn,
    )
    rounding = (kind for kind in kinds if kind.fp32_precision in ("tf32", "bf16"))
    return [(partial(setattr, kind, "fp32_precision"), kind.fp32_precision, "ieee") for kind in rounding]


def switches_out_of_pass(keeps_inner_checkpoints: bool) -> list[Switch]:
    """Of this thread. torch's own dispatch modes, such as a selective checkpoint's, belong to one pass."""
    modes = _get_current_dispatch_mode_stack()
    users = [mode for mode in modes if not type(mode).__module__.startswith("torch.")]
    functions = torch.overrides._get_current_function_mode_stack()
    # While this flag of the compiler is set, saved-tensor hooks do not run, and so nothing is checkpointed.
    ignore_hooks = torch._C._autograd._saved_tensors_hooks_set_tracing
    ignore_hooks(was_ignoring := ignore_hooks(False))
    return [
        (_set_dispatch_modes, modes, users),
        (_set_function_modes, functions, functions),
        (ignore_hooks, was_ignoring, not keeps_inner_checkpoints or _has_saved_tensors_hooks()),
    ]


def _has_saved_tensors_hooks() -> bool:
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("They are in use."):
            return False
    except RuntimeError:
        return True


def _set_dispatch_modes(modes: list[TorchDispatchMode]) -> None:
    while torch._C._len_torch_dispatch_stack():
        torch._C._pop_torch_dispatch_stack(None)
    for mode in modes:
        torch._C._push_on_torch_dispatch_stack(mode)


def _set_function_modes(modes: list[torch.overrides.TorchFunctionMode]) -> None:
    while torch._C._len_torch_function_stack():
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Hidden from the compiler, without waiting for its slow import where nothing is compiled."""
    return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function


def without_workers(loader: torch.utils.data.DataLoader) -> torch.utils.data.DataLoader:
    """The same loader without its persistent workers, which may be in the middle of an epoch."""
    apart = copy.copy(loader)
    vars(apart).update(_iterator=None, persistent_workers=False)
    return apart


def store_of(group: Any) -> Any:
    """A process group's key-value store."""
    return torch.distributed.distributed_c10d._get_process_group_store(group)


def shards_behind(module: nn.Module) -> dict[int, Tensor]:
    """FSDP2's shard for each weight that it holds gathered, by that weight's id."""
    if not hasattr(type(module), "_get_fsdp_state"):
        return {}
    state = type(module)._get_fsdp_state(module)  # type: ignore[attr-defined]
    groups = state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
    entries = [entry for group in groups if group for entry in group.fsdp_params]
    return {
        id(each._unsharded_param): each.sharded_param for each in entries if hasattr(each, "_unsharded_param")
    }


def is_flattened(weight: Tensor) -> bool:
    """By the first FSDP."""
    return "_is_flat_param" in vars(weight) or "_fsdp_flattened" in vars(weight)
