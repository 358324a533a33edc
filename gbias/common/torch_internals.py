"""Every private name of torch that gbias relies on. `make oldest-test` tries them on the oldest torch."""

import sys
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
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
    """A module's `__call__`, with `change` of each global forward hook, and with no global backward hook."""
    call = nn.Module._call_impl
    names: dict[str, Any] = dict(call.__globals__, _global_backward_hooks={}, _global_backward_pre_hooks={})
    for kind in ("_global_forward_pre_hooks", "_global_forward_hooks"):
        names[kind] = {key: change(hook) for key, hook in names[kind].items()}
    own = FunctionType(call.__code__, names)
    return lambda module, /, *a, **k: (own if type(module)._call_impl is call else type(module)._call_impl)(
        module, *a, **k
    )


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


def unseen_by_modes() -> AbstractContextManager[None]:
    """A selective checkpoint counts the operations inside it, and must not count ours."""
    return torch._C._DisableTorchDispatch()


def users_dispatch_modes() -> list[TorchDispatchMode]:
    """Those of torch itself, such as a selective checkpoint's, belong to one pass."""
    return [
        mode for mode in _get_current_dispatch_mode_stack() if not type(mode).__module__.startswith("torch.")
    ]


def carried_modes(dispatches: list[TorchDispatchMode]) -> Callable[[], AbstractContextManager[object]]:
    """What enters them in another thread, with this thread's default device and its other function modes."""
    functions = torch.overrides._get_current_function_mode_stack()
    lifts = torch._C._only_lift_cpu_tensors()

    def enter() -> ExitStack:
        stack = ExitStack()
        torch._C._set_only_lift_cpu_tensors(lifts)
        for mode in functions:
            torch._C._push_on_torch_function_stack(mode)
            stack.callback(torch._C._pop_torch_function_stack)
        for mode in dispatches:
            torch._C._push_on_torch_dispatch_stack(mode)
            stack.callback(torch._C._pop_torch_dispatch_stack, None)
        return stack

    return enter


@contextmanager
def eager_and_uncached() -> Iterator[None]:
    """Switches of the whole process. Compiled code skips our hooks, and the cache would keep our weights."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:  # Nothing is compiled until this slow import is in.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.callback(setattr, parametrize, "_cache_enabled", parametrize._cache_enabled)
        parametrize._cache_enabled = 0
        yield


class BeforeWrites(TorchDispatchMode):
    """Calls `check` with each tensor that an operation is about to write to."""

    supports_higher_order_operators = True

    def __init__(self, check: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._check = check

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> object:
        kwargs, schema = kwargs or {}, getattr(function, "_schema", None)
        for place, argument in enumerate(schema.arguments if schema and schema.is_mutable else ()):
            if argument.alias_info and argument.alias_info.is_write:
                value = args[place] if place < len(args) else kwargs.get(argument.name)
                for tensor in value if isinstance(value, list | tuple) else [value] * (value is not None):
                    self._check(tensor)
        return function(*args, **kwargs)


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
