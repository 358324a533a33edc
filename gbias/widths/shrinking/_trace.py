"""Which fields are tied to which, from one run of the model.

Each field of each layer that has a rule gets a number. A tensor carries the numbers of its channels through
the operations between those layers, and two numbers that meet, as in a residual sum, are joined.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gbias.rules import Field, LinearRule, RadialRule, Rule
from gbias.widths.shrinking._running import hooks_on, tensors_in

FIXED = 0
"""The number of every channel that no rule describes, such as the model's input."""

_ELEMENTWISE = set(
    """add radd iadd sub rsub isub mul rmul imul div truediv rtruediv itruediv rdiv pow rpow neg abs
    sqrt rsqrt square exp expm1 log log1p sin cos tanh sigmoid erf sign reciprocal clamp clamp_min
    clamp_max clip where maximum minimum lerp addcmul masked_fill nan_to_num gt ge lt le relu relu6
    leaky_relu elu selu celu gelu silu mish softplus softsign hardtanh hardswish hardsigmoid logsigmoid
    log_sigmoid tanhshrink threshold prelu dropout dropout1d dropout2d dropout3d alpha_dropout clone
    contiguous detach float double half bfloat16 cpu cuda requires_grad copy
    """.split()  # noqa: SIM905
)
_MOVES = set(
    """view reshape flatten unflatten permute transpose swapaxes movedim moveaxis t squeeze unsqueeze
    getitem index_select expand expand_as view_as reshape_as repeat repeat_interleave cat concat
    concatenate stack hstack flip roll rot90 narrow select
    """.split()  # noqa: SIM905
)
_REDUCTIONS = {
    "sum": 1,
    "mean": 1,
    "amax": 1,
    "amin": 1,
    "max": 1,
    "min": 1,
    "logsumexp": 1,
    "var": 1,
    "std": 1,
}
_REDUCTIONS |= {"norm": 2, "linalg_norm": 2, "linalg_vector_norm": 2}  # The place of the argument `dim`
_SCATTERS = {"scatter", "scatter_add", "scatter_reduce", "index_add", "index_reduce"}
_READ_NO_VALUES = {"zeros_like", "ones_like", "empty_like", "full_like", "grad"}
_LEAVE_TORCH = {"item", "tolist", "numpy", "array"}


class Tag(NamedTuple):
    axis: int
    numbers: Tensor


@dataclass
class Layer:
    """`stage` counts the linear maps on the longest way to it, and `sites` those of its outputs in the run."""

    rule: Rule
    numbers: dict[Hashable, int] = field(default_factory=dict)
    stage: int = 0
    calls: int = 0
    sites: int = 0

    def channels(self, fields: Sequence[Field]) -> Tensor:
        return torch.tensor(
            [self.numbers[f.label] for f in fields for _ in range(f.size)], dtype=torch.long, device="cpu"
        )


class Trace(TorchFunctionMode):
    def __init__(self, model: nn.Module, rules: Mapping[str, Rule]) -> None:
        super().__init__()
        self.model, self.rules = model, rules
        self.layers: dict[str, Layer] = {}
        self.count = 1
        self.joined: list[tuple[Tensor, Tensor]] = []
        self.fixed: list[tuple[Tensor, str]] = []  # With the reason, if users need one
        self.traffic: list[tuple[Tensor, float]] = []  # Each tensor's numbers, and its values a channel
        self.borders: dict[str, tuple[Tensor | None, Tensor | None]] = {}  # Of the modules that have no rule
        self.returned: list[Tensor] = []
        self.addends: dict[str, str] = {}  # For a linear map, the earlier one to whose output its own is added
        self._makers: dict[int, str] = {}
        self._added: dict[int, str] = {}
        self._tags: dict[int, Tag] = {}
        self._stages: defaultdict[int, int] = defaultdict(int)
        self._alive: list[Tensor] = []  # So that no id is used twice
        self._names: list[str] = []
        self._entered: list[Tensor | None] = []
        self._depth_in_rule = 0

    def follow(self, run: Callable[[], tuple[Sequence[Tensor], object]]) -> None:
        modules = dict(self.model.named_modules())
        with hooks_on(modules, self._before, self._after), self:
            compared, result = run()
        self._fix(compared, "")
        self.returned = [tag.numbers for x in tensors_in(result) if (tag := self._tags.get(id(x)))]
        self._alive.clear()

    def _before(self, name: str, inputs: list[Tensor]) -> None:
        if self._depth_in_rule or name in self.rules:
            self._depth_in_rule += 1
        else:
            self._names.append(name)
            self._entered.append(self._first_numbers(inputs))

    def _after(self, name: str, inputs: list[Tensor], output: object) -> None:
        if not self._depth_in_rule:
            self.borders[self._names.pop()] = self._entered.pop(), self._first_numbers(tensors_in(output))
            return
        if self._depth_in_rule == 1:
            self._connect(name, inputs, tensors_in(output))
        self._depth_in_rule -= 1

    def _first_numbers(self, tensors: list[Tensor]) -> Tensor | None:
        return self._tags[id(tensors[0])].numbers if tensors and id(tensors[0]) in self._tags else None

    def _connect(self, name: str, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        rule = self.rules[name]
        if name not in self.layers:
            labels = dict.fromkeys(each.label for fields in (*rule.inputs, *rule.outputs) for each in fields)
            self.layers[name] = Layer(rule, {label: self.count + at for at, label in enumerate(labels)})
            self.count += len(labels)
        layer = self.layers[name]
        for place, fields in enumerate(rule.inputs):
            own, tag = layer.channels(fields), self._tags.get(id(inputs[place])) if inputs[place:] else None
            if tag and tag.axis == rule.input_axis % inputs[place].ndim and len(tag.numbers) == len(own):
                self.joined.append((own, tag.numbers))
            else:
                self.fixed.append((own, ""))
                self._fix(inputs[place : place + 1], f"{name} reads them along another axis")
        self._fix(inputs[len(rule.inputs) :], f"{name} needs them all")
        self._use(inputs)
        stage = max((self._stages[id(x)] for x in inputs), default=0)
        layer.stage, layer.calls = max(layer.stage, stage), layer.calls + 1
        for x, fields in zip(outputs, rule.outputs, strict=True):
            if len(fields) > 1:
                self._tag(x, Tag(rule.output_axis % x.ndim, layer.channels(fields)), 1 + rule.extra_work)
            else:  # One field, such as an energy, cannot be narrowed and need not be followed.
                self.fixed.append((layer.channels(fields), ""))
                self._tags.pop(id(x), None)
                self._alive.append(x)
            self._stages[id(x)] = stage + isinstance(rule, LinearRule)
        if isinstance(rule, LinearRule) and not isinstance(rule, RadialRule) and rule.is_output_linear:
            self._makers[id(outputs[0])] = name
        layer.sites += outputs[0].numel() // max(outputs[0].shape[rule.output_axis], 1)
        for buffer in rule.output_masks if len(rule.outputs[0]) > 1 else ():
            self._tag(getattr(rule.module, buffer), Tag(0, layer.channels(rule.outputs[0])))

    def _tag(self, x: Tensor, tag: Tag, work: float = 1) -> None:
        self._tags[id(x)] = tag
        self._alive.append(x)
        self.traffic.append((tag.numbers, work * x.numel() / max(len(tag.numbers), 1)))

    def _use(self, tensors: Sequence[Tensor]) -> list[str]:
        """The linear maps whose outputs are used here for the first time.

        A second use rules out a joint fit.
        """
        for x in tensors:
            self.addends.pop(self._added.get(id(x), ""), None)
        return [self._makers.pop(id(x), "") for x in tensors]

    def _any_tagged(self, tensors: Sequence[Tensor]) -> bool:
        return any(id(x) in self._tags for x in tensors)

    def _fix(self, tensors: Sequence[Tensor], reason: str) -> None:
        self.fixed += [(self._tags[id(x)].numbers, reason) for x in tensors if id(x) in self._tags]

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._depth_in_rule:
            return function(*args, **kwargs)
        name, inputs = getattr(function, "__name__", "").strip("_"), tensors_in((args, kwargs))
        stage, is_tagged = max((self._stages[id(x)] for x in inputs), default=0), self._any_tagged(inputs)
        if is_tagged and not self._any_tagged(inputs[:1]) and not isinstance(inputs[0], nn.Parameter):
            inputs[0] = inputs[0].clone()  # The operation may write into it, as into zeros.
        result = function(*args, **kwargs)
        outputs = tensors_in(args[0] if name == "setitem" else result)
        if name in ("to", "type_as", "expand_as", "view_as", "reshape_as"):
            inputs = inputs[:1]
        if name in _READ_NO_VALUES or name.startswith("new_") or not (outputs or name in _LEAVE_TORCH):
            return result
        self._stages |= dict.fromkeys(map(id, outputs), stage)
        self._alive += outputs
        makers = self._use(inputs)
        if name in ("add", "iadd") and len(makers) == 2 and all(makers) and not kwargs:
            first, second = sorted(makers, key=list(self.layers).index)
            if inputs[0].shape == inputs[1].shape and first != second:
                self.addends[second] = first
                self._added |= {id(x): second for x in inputs if x is not result}
        if self._any_tagged(inputs):
            tag = self._through(name, function, args, kwargs, inputs, outputs[0]) if outputs else None
            if tag:
                self._tag(outputs[0], tag, 0 if name in _MOVES - {"getitem", "index_select", "cat"} else 1)
            else:
                where = self._names[-1] if self._names else ""
                kind = type(self.model.get_submodule(where)).__name__
                self._fix(inputs, f"there is no rule for {name} in {where or 'the model'} ({kind})")
        return result

    def _through(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, inputs: list[Tensor], out: Tensor
    ) -> Tag | None:
        """The output's tag, or None if the operation needs all channels."""
        if name in _ELEMENTWISE or name in ("to", "type_as"):
            return self._shared(inputs, out)
        if name in _SCATTERS:
            tag = self._shared([x for x in inputs if x.is_floating_point()], out)
            return tag if tag and tag.axis != kwargs.get("dim", args[1:] and args[1]) % out.ndim else None
        if name in _MOVES:
            return self._moved(function, args, kwargs, inputs)
        if name == "setitem":
            return self._assigned(*args)
        if not (tag := self._tags.get(id(inputs[0]))) or inputs[1:]:
            return None
        if name in _REDUCTIONS:
            given = kwargs.get("dim", kwargs.get("axis", next(iter(args[_REDUCTIONS[name] :]), None)))
            if not isinstance(given, int | Sequence):
                return None
            axes = [axis % inputs[0].ndim for axis in ([given] if isinstance(given, int) else given)]
            shift = 0 if out.ndim == inputs[0].ndim else sum(axis < tag.axis for axis in axes)
            return Tag(tag.axis - shift, tag.numbers) if axes and tag.axis not in axes else None
        is_spatial = "pool" in name or name in ("interpolate", "pad")
        return tag if is_spatial and tag.axis == 1 and out.shape[1] == len(tag.numbers) else None

    def _shared(self, inputs: list[Tensor], out: Tensor) -> Tag | None:
        """The channels of the operands are joined. One that is the same in every channel joins nothing."""
        tags = [(tag.axis - x.ndim, tag.numbers) for x in inputs if (tag := self._tags.get(id(x)))]
        if not tags or any(axis != tags[0][0] for axis, _ in tags):
            return None
        axis, numbers = tags[0]
        if len(numbers) != out.shape[axis]:
            return None
        for x in inputs:
            has_channels = id(x) not in self._tags and x.ndim >= -axis and x.shape[axis] > 1
            if has_channels and (isinstance(x, nn.Parameter) or not (x == x.narrow(axis, 0, 1)).all()):
                return None
        self.joined += [(numbers, others) for _, others in tags[1:]]
        return Tag(out.ndim + axis, numbers)

    def _spread(self, x: Tensor) -> Tensor:
        """The number of each entry."""
        axis, numbers = self._tags.get(id(x), (0, torch.tensor([FIXED])))
        shape = [-1 if each == axis else 1 for each in range(x.ndim)]
        return numbers.to(x.device, torch.int32).view(shape).expand(x.shape).contiguous()

    def _moved(self, function: Callable[..., Any], args: Any, kwargs: Any, inputs: list[Tensor]) -> Tag | None:
        """The same operation moves the numbers. If it leaves some out, it picks channels by their places."""
        sources = tensors_in(args[0]) if args else []
        if not sources or self._any_tagged(inputs[len(sources) :]):
            return None
        spread = [self._spread(x) for x in sources]
        moved = function(spread[0] if isinstance(args[0], Tensor) else spread, *args[1:], **kwargs)
        tags = [self._tags[id(x)] for x in sources if id(x) in self._tags]
        tag = _read_tag(moved, tags[0].axis)
        if tag and len(tags) > 1 and not all(torch.isin(each.numbers, tag.numbers).all() for each in tags):
            return None
        if not tag and len(tags) == len(sources) > 1 and len({(axis, len(n)) for axis, n in tags}) == 1:
            # They are stacked along another axis, and so share their channels.
            self.joined += [(tags[0].numbers, other.numbers) for other in tags[1:]]
            self._tags.update({id(x): tags[0] for x in sources})
            return _read_tag(function([self._spread(x) for x in sources], *args[1:], **kwargs), tags[0].axis)
        return tag if tag and torch.isin(tags[0].numbers, tag.numbers).all() else None

    def _assigned(self, target: Tensor, index: object, value: object) -> Tag | None:
        numbers = self._spread(target)
        if not isinstance(value, Tensor) or id(value) not in self._tags:
            return None
        numbers[index] = self._spread(value)  # type: ignore[index]
        return _read_tag(numbers, self._tags[id(value)].axis)


def _read_tag(numbers: Tensor, likely_axis: int) -> Tag | None:
    """None unless the numbers vary along one axis at most."""
    if not numbers.numel() or not numbers.ndim:
        return None
    varying = [axis for axis in range(numbers.ndim) if not bool((numbers == numbers.narrow(axis, 0, 1)).all())]
    if varying[1:]:
        return None
    axis = varying[0] if varying else min(likely_axis, numbers.ndim - 1)
    return Tag(axis, numbers.movedim(axis, -1).reshape(-1, numbers.shape[axis])[0].cpu().long())
