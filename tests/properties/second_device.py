"""A second torch device. It computes on the CPU but, as with a GPU, its tensors do not mix with the host's.

Importing this registers the device for good, so only a process of its own may.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend


class Backend(_DummyBackendModule):
    """It draws from the host's random stream."""

    def get_rng_state(self, device):
        return torch.get_rng_state()

    def set_rng_state(self, state, device):
        torch.set_rng_state(state)


_setup_privateuseone_for_python_backend("second", Backend())
torch._C._set_only_lift_cpu_tensors(True)  # So that torch.tensor(..., device=) makes a copy that we see.
DEVICE = torch.device("second", 0)

aten = torch.ops.aten
TAKE_HOST_INDICES = (
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
)


class Remote(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        remote = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        remote.held = held.resolve_conj().resolve_neg()
        return remote

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return run(function, args, kwargs or {})

    def numpy(self, force=False):
        if not force:
            raise TypeError("numpy() of a tensor that is not on the host")
        return self.cpu().numpy(force=True)

    def tolist(self):
        return self.cpu().tolist()

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __repr__(self):
        return f"Remote({self.held!r})"


def run(function, args, kwargs):
    # Within a dispatch, torch would ignore the lazy conjugates that its own kernels make.
    with (
        torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False),
        torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Negative, False),
    ):
        return run_on_host(function, args, kwargs)


def run_on_host(function, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    has_remote, target = any(isinstance(tensor, Remote) for tensor in tensors), kwargs.get("device")
    stays = has_remote if target is None else target.type == DEVICE.type
    if not has_remote and not stays:
        return function(*args, **kwargs)
    if function in TAKE_HOST_INDICES and isinstance(args[0], Remote):
        tensors = args[2:3]
    if has_remote and function is not aten.copy_.default and any(t.is_cpu and t.ndim for t in tensors):
        raise RuntimeError(f"{function} received tensors on two devices")
    if kwargs.get("generator") is not None and stays:
        raise RuntimeError(f"{function} received a generator of the host")
    held_args, held_kwargs = tree_map_only(Remote, lambda remote: remote.held, (args, kwargs))
    result = function(*held_args, **held_kwargs | ({} if target is None else {"device": torch.device("cpu")}))
    if function is aten.copy_.default:
        return args[0]
    if not stays:
        return result
    return return_and_correct_aliasing(function, args, kwargs, tree_map_only(torch.Tensor, Remote, result))


class Factories(TorchDispatchMode):
    """Catches the calls that name the device and take no tensor of it."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return run(function, args, kwargs or {})
