"""The API page, the type checker's view and the package agree."""

import ast
import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest

import cfrec_fast as cf

API = (Path(__file__).parents[2] / "docs/api.md").read_text()
CALLS = [call for call in re.findall(r"`([\w.]+)\(([^`]*)\)`", API) if call[0].split(".")[0] in dir(cf)]


def test_the_page_has_every_public_name():
    assert [name for name in dir(cf) if not re.search(rf"`{name}\b", API)] == []


@pytest.mark.parametrize(("name", "arguments"), CALLS, ids=[name for name, _ in CALLS])
def test_the_page_has_the_real_signatures(name, arguments):
    real = inspect.signature(attrgetter(name)(cf)).parameters
    shown = [part.lstrip("*").partition("=") for part in arguments.split(", ") if part != "*"]
    assert [keyword for keyword, _, _ in shown] == [
        keyword for keyword in real if keyword != "self" and keyword[0] != "_"
    ]
    for keyword, _, default in shown:
        assert real[keyword].default in (
            [ast.literal_eval(default)] if default else [None, inspect.Parameter.empty]
        )


def test_type_checkers_see_the_lazy_names():
    nodes = ast.walk(ast.parse(inspect.getsource(cf)))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and "." in node.module]
    homes = {
        alias.asname: node.module.removeprefix("cfrec_fast.") for node in imports for alias in node.names
    }
    assert homes == {**cf._HOMES, "datasets": "data"}
