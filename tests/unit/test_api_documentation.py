"""Every public function, method and result type documents its parameters, with an example."""

import dataclasses
import inspect
import re

import pytest

import tellapart

PUBLIC_OBJECTS = {name: getattr(tellapart, name) for name in tellapart.__all__}
FUNCTIONS = {name: value for name, value in PUBLIC_OBJECTS.items() if inspect.isfunction(value)} | {
    f"Model.{name}": method
    for name, method in inspect.getmembers(tellapart.Model, inspect.isfunction)
    if not name.startswith("_")
}
RESULT_TYPES = {
    name: value for name, value in PUBLIC_OBJECTS.items() if dataclasses.is_dataclass(value)
}


def find_undocumented(names, docstring):
    """Return those of `names` that start no entry, such as "top: ..." or "x, y: ..."."""
    entries = re.findall(r"^ +([\w*, ]+): ", docstring, re.M)
    return set(names) - set(re.findall(r"\w+", " ".join(entries)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_documents_every_parameter(name):
    docstring = inspect.getdoc(FUNCTIONS[name])
    parameters = inspect.signature(FUNCTIONS[name]).parameters.keys() - {"self"}

    assert not find_undocumented(parameters, docstring)
    assert ">>> " in docstring


@pytest.mark.parametrize("name", RESULT_TYPES)
def test_result_type_documents_every_field(name):
    result_type = RESULT_TYPES[name]
    docstring = "\n".join(inspect.getdoc(base) for base in result_type.__mro__[:-1])
    fields = [field.name for field in dataclasses.fields(result_type) if field.name[0] != "_"]

    assert not find_undocumented(fields, docstring)
    assert ">>> " in inspect.getdoc(result_type)
