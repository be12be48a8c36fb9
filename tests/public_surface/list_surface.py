"""Prints all that is public, one fact a line: names, signatures, fields, hooks and flags."""

import dataclasses
import enum
import importlib
import inspect
import re
import sys
from functools import cached_property
from unittest.mock import Mock

import click
import msgspec

from tablewatch._cli import cli
from tablewatch._plugins.hooks import Hooks

MODULES = [
    "tablewatch",
    "tablewatch.lineage",
    "tablewatch.plugin",
    "tablewatch.rows",
    "tablewatch.spark",
    "tablewatch.targets",
    "tablewatch.testing",
    "tablewatch.web",
    "tablewatch_airflow",
    "tablewatch_cdc",
    "tablewatch_delta",
]
#: Only core makes these, so their constructors are not public.
HANDED_OUT = {"tablewatch.rows.SplitFiles"}
#: What `tablewatch.spark` imports. Its own signatures are the same without Spark.
PYSPARK = ["", ".sql", ".sql.datasource", ".sql.pandas.types", ".sql.types"]


def parameters(name, function):
    yield f"{name}()"
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name in ("self", "cls"):
            continue
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        place = f" at {index}" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
        shown = "..." if callable(each.default) else repr(each.default)
        default = "" if each.default is each.empty else f"={shown}"
        yield f"{name}({stars}{each.name}{default}){place}"


def members(name, cls):
    ours = [each for each in cls.__mro__ if each.__module__.startswith("tablewatch")]
    bases = ours[1:] + [each for each in cls.__mro__ if each in (Exception, ValueError, str, tuple)]
    yield f"class {name}"
    yield from (f"{name} is a {each.__name__}" for each in bases if each.__name__[0] != "_")
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{each.name} = {each.value!r}" for each in cls)
        return
    annotated = {key for each in ours for key in vars(each).get("__annotations__", {})}
    yield from (f"{name}.{key}" for key in annotated if not key.startswith("_"))
    if issubclass(cls, msgspec.Struct | tuple):
        yield from parameters(name, cls)
    elif name not in HANDED_OUT and any("__init__" in vars(each) for each in ours):
        yield from parameters(name, cls.__init__)
        if not dataclasses.is_dataclass(cls):
            assigned = re.findall(r"self\.([a-z]\w*)(?=[:,]| =)", inspect.getsource(cls.__init__))
            yield from (f"{name}.{key}" for key in assigned)
    for member in {key for each in ours for key in vars(each) if not key.startswith("_")}:
        value = getattr(cls, member)
        if getattr(value, "__isabstractmethod__", False):
            yield f"{name}.{member} must be implemented"
        if inspect.isroutine(value) and not isinstance(value, cached_property):
            yield from parameters(f"{name}.{member}", value)
        else:
            yield f"{name}.{member}"


def commands(name, command, context):
    yield f"$ {name}"
    for each in command.params:
        choices = getattr(each.type, "choices", ())
        for flag in [*each.opts, *each.secondary_opts]:
            yield f"$ {name} {flag}"
            yield from (f"$ {name} {flag} {choice}" for choice in choices)
    if isinstance(command, click.Group):
        for sub in command.list_commands(context):
            yield from commands(f"{name} {sub}", command.get_command(context, sub), context)


def load(name):
    if name != "tablewatch.spark":
        return importlib.import_module(name)
    stand_in = Mock(DataSource=object, DataSourceStreamReader=object)
    sys.modules.update({f"pyspark{each}": stand_in for each in PYSPARK})
    try:
        return importlib.import_module(name)
    finally:
        for each in PYSPARK:
            del sys.modules[f"pyspark{each}"]


def surface():
    listed = {}
    for module in map(load, MODULES):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            if listed.setdefault(id(value), name) != name:
                yield f"{name} = {listed[id(value)]}"
            elif inspect.isclass(value):
                yield from members(name, value)
            elif inspect.isroutine(value):
                yield from parameters(name, value)
            else:
                yield name
    yield from (f"hook {name}" for name in vars(Hooks) if name.startswith("tablewatch_"))
    yield from commands("tablewatch", cli, click.Context(cli))


if __name__ == "__main__":
    print("\n".join(sorted(set(surface()), key=lambda line: line.removeprefix("class "))))
