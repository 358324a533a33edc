"""What a public docstring must hold. pytest runs the examples themselves, as doctests."""

import builtins
import doctest
import inspect
import re
import symtable

import pytest

from tests.api.listing import has_constructor, public_modules, public_objects

CALLS = {
    name: value
    for name, value in public_objects()
    if name.rpartition(".")[0] in public_modules() and (not inspect.isclass(value) or has_constructor(value))
}


def section(value, title):
    found = re.search(rf"(?m)^{title}:\n((?:(?:    .*)?\n)+)", inspect.cleandoc(value.__doc__) + "\n")
    return found[1] if found else ""


def listed(value):
    return set(re.findall(r"(?m)^    \**(\w+): \S", section(value, "Args")))


def borrowed(name):
    """Those of a neighbour that the docstring sends its reader to."""
    found = re.search(r"arguments[\w\s]*\sare\s+those\s+of\s+`(\w+)`", CALLS[name].__doc__)
    return listed(CALLS[f"{name.rpartition('.')[0]}.{found[1]}"]) if found else set()


@pytest.mark.parametrize("name", CALLS)
def test_each_argument_and_the_result_are_described(name):
    value = CALLS[name]
    signature = inspect.signature(value)
    arguments = {each for each in signature.parameters if not each.startswith("_")}
    assert listed(value) <= arguments <= listed(value) | borrowed(name)
    assert section(value, "Returns") or inspect.isclass(value) or signature.return_annotation in (None, "None")


@pytest.mark.parametrize("name", CALLS)
def test_an_example_calls_it_and_can_be_pasted(name):
    examples = doctest.DocTestParser().get_examples(section(CALLS[name], "Examples"))
    code = "".join(example.source for example in examples)
    assert re.search(rf"\b{name.rpartition('.')[2]}[()]", code)
    symbols = symtable.symtable(code, name, "exec").get_symbols()
    unbound = {each.get_name() for each in symbols if not (each.is_assigned() or each.is_imported())}
    assert unbound <= set(dir(builtins))
