"""The Python reference is current, and covers every public name."""

import importlib
import inspect
import re
import runpy

import pytest

from samples import ROOT

GENERATOR = runpy.run_path(str(ROOT / "docs/reference/generate_python.py"))


def test_the_page_is_current():
    expected = "\n\n".join(GENERATOR["paragraphs"]()) + "\n"
    assert (ROOT / "docs/reference/python.md").read_text() == expected, (
        "run: ./dev python docs/reference/generate_python.py > docs/reference/python.md"
    )


@pytest.mark.parametrize("module_name", GENERATOR["MODULES"])
def test_every_public_name_has_a_docstring(module_name):
    module = importlib.import_module(module_name)
    docstrings = {entry.name: entry.docstring for entry in GENERATOR["entries_of"](module_name)}
    # These names come from the imported objects, so a method that its stub lacks is caught too.
    names = []
    for name in module.__all__:
        if not re.search(rf"\n    (\w+, )*{name}(, \w+)*: ", module.__doc__):
            names.append(f"{module_name}.{name}")
        if inspect.isclass(value := getattr(module, name)):
            names += [f"{module_name}.{name}.{member}" for member in public_members(value)]
    assert names
    assert [name for name in [*names, *docstrings] if not docstrings.get(name)] == []


def public_members(owner):
    """Its own methods and properties. Fields and enumerators are in the class's signature."""
    return [
        name
        for name, member in vars(owner).items()
        if not name.startswith("_")
        and not isinstance(member, owner)
        and (callable(member) or isinstance(member, property | classmethod))
    ]
