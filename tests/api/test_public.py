import inspect
from importlib import import_module

from tests.api.listing import COMMITTED, listing, public_modules, public_objects


def test_the_public_names_and_signatures_are_the_committed_ones():
    """After a change that is meant, run `python -m tests.api.listing` and commit the list."""
    assert listing() == COMMITTED.read_text(encoding="utf-8").splitlines()


def test_every_public_module_function_class_and_property_has_a_docstring():
    objects = {name: import_module(name) for name in public_modules()}
    objects |= {name: value for name, value in public_objects() if value is not None and ".__" not in name}
    assert [name for name, value in objects.items() if not has_docstring(name, value, objects)] == []


def has_docstring(name, value, objects):
    """An override may leave it to the member that it overrides. A dataclass's generated one does not count."""
    if inspect.isclass(value):
        return bool(value.__doc__) and not value.__doc__.startswith(f"{value.__name__}(")
    owner, _, key = name.rpartition(".")
    versions = [vars(base)[key] for base in getattr(objects.get(owner), "__mro__", ()) if key in vars(base)]
    return any(each.__doc__ for each in (value, *versions))
