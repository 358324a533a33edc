"""What a public docstring must hold. pytest runs the examples themselves, as doctests."""

import builtins
import doctest
import inspect
import re
import symtable

import pytest

from tests.api.listing import has_constructor, members, public_modules, public_objects

CALLS = {
    name: value
    for name, value in public_objects()
    if name.rpartition(".")[0] in public_modules() and (not inspect.isclass(value) or has_constructor(value))
}
CLASSES = {name: value for name, value in public_objects() if inspect.isclass(value)}


def section(value, title):
    found = re.search(rf"(?m)^{title}:\n((?:(?:    .*)?\n)+)", inspect.cleandoc(value.__doc__ or "") + "\n")
    return found[1] if found else ""


def listed(value, title="Args"):
    return set(re.findall(r"(?m)^    \**(\w+): \S", section(value, title)))


def arguments_of(value):
    names = inspect.signature(value).parameters
    return {name for name in names if not name.startswith("_") and name not in ("self", "cls")}


def is_foreign(kind, key):
    """Whether it overrides a member that torch or Lightning documents."""
    return any(key in vars(base) for base in kind.__mro__ if not base.__module__.startswith("gbias"))


def described_attributes(kind):
    """In a section of a class's docstring, or by a string below the attribute."""
    names = set()
    for base in (base for base in kind.__mro__ if base.__module__.startswith("gbias")):
        names |= listed(base) | listed(base, "Attributes")
        names |= set(re.findall(r'(?m)^    (\w+): .*\n    """', inspect.getsource(base)))
    return names


@pytest.mark.parametrize("name", CALLS)
def test_each_argument_and_the_result_are_described(name):
    value = CALLS[name]
    signature = inspect.signature(value)
    assert listed(value) == arguments_of(value)
    assert section(value, "Returns") or inspect.isclass(value) or signature.return_annotation in (None, "None")


@pytest.mark.parametrize("name", CLASSES)
def test_each_attribute_and_each_argument_of_a_method_is_described(name):
    kind, lacking = CLASSES[name], []
    attributes = described_attributes(kind)
    for key, member in members(kind):
        member = getattr(member, "__func__", member)
        if key.startswith("__") or is_foreign(kind, key):
            continue
        versions = [member, *(getattr(base, key) for base in kind.__mro__ if key in vars(base))]
        if inspect.isfunction(member):
            texts = [each.__doc__ for each in (*versions, *kind.__mro__)]
            named = set(re.findall(r"`(\w+)`", " ".join(filter(None, texts))))
            lacking += [
                f"{key}({each})" for each in arguments_of(member).difference(named, *map(listed, versions))
            ]
        if key not in attributes and not (member and any(each.__doc__ for each in versions)):
            lacking.append(key)
    assert not lacking


@pytest.mark.parametrize("name", CALLS)
def test_an_example_calls_it_and_can_be_pasted(name):
    examples = doctest.DocTestParser().get_examples(section(CALLS[name], "Examples"))
    code = "".join(example.source for example in examples)
    assert re.search(rf"\b{name.rpartition('.')[2]}[()]", code)
    symbols = symtable.symtable(code, name, "exec").get_symbols()
    unbound = {each.get_name() for each in symbols if not (each.is_assigned() or each.is_imported())}
    assert unbound <= set(dir(builtins))
