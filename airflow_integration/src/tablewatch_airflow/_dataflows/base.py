"""`Dataflow`: a task's result, as something to hand to other tasks.

Downstream, it is one of Airflow's resolvable values, like an `XComArg`: in a template field it
sets the dependency, and is replaced by its value when the task starts. Upstream, a subclass with
its own `serialize` stands between the operator's `execute` and the push to XCom.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from typing import Any

from tablewatch import ConfigError
from tablewatch_airflow._airflow.compat import BaseOperator, XComArg
from tablewatch_airflow._airflow.internals import ResolveMixin
from tablewatch_airflow._dataflows.elements import Index, element, with_element

_RESULT = "return_value"
# Attributes that are put on operators: the dataflows that store a task's result, by index, and
# the template field of those that were handed to it.
_STORING = "_storing_dataflows"
_HANDED = "handed_dataflows"
# The second is where an operator returns its result after it was deferred.
_RUNNING = ("execute", "resume_execution")


def _shown_by_airflow(serialize: Callable[..., Any]) -> Callable[..., Any]:
    """To show a template field, Airflow calls any `serialize` in it with no arguments."""

    @wraps(serialize)
    def either(self: Dataflow, *arguments: Any, **keywords: Any) -> Any:
        return serialize(self, *arguments, **keywords) if arguments or keywords else repr(self)

    return either


class Dataflow(ResolveMixin):
    """An upstream task's result, or one element of it.

    Pass it as an argument of a task, or use `hand_to`. The task then runs after the upstream one,
    and gets the value as that argument and in `context["dataflows"][name]`.

    :param upstream: An operator, or what calling a TaskFlow function gave.
    :param index: A position in a tuple or list, or a key of a dict.
    """

    def __init__(self, upstream: BaseOperator | XComArg, index: Index | None = None) -> None:
        self.upstream: Any = getattr(upstream, "operator", upstream)
        key = getattr(upstream, "key", _RESULT) if isinstance(upstream, XComArg) else _RESULT
        if not hasattr(self.upstream, "task_id") or key != _RESULT:
            raise ConfigError(
                f"a dataflow cannot start at {upstream!r}",
                "Give a task or its plain result, and pick an element with index=.",
            )
        self.index = index
        if self._stores_elsewhere:
            _store_result(self)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "serialize" in vars(cls):
            cls.serialize = _shown_by_airflow(vars(cls)["serialize"])  # type: ignore[method-assign]

    def __repr__(self) -> str:
        index = "" if self.index is None else f", {self.index!r}"
        return f"{type(self).__name__}({self.upstream.task_id!r}{index})"

    @_shown_by_airflow
    def serialize(self, value: Any, context: Mapping[str, Any]) -> Any:
        """In the upstream task: give what XCom keeps in place of the value."""
        return value

    def deserialize(self, stored: Any, context: Mapping[str, Any]) -> Any:
        """In the downstream task: give the value back."""
        return stored

    def hand_to(self, task: BaseOperator | XComArg, name: str) -> None:
        """Deliver the value to any operator, also as `{{ dataflows.<name> }}` in its templates."""
        operator: Any = getattr(task, "operator", task)
        if not isinstance(operator, BaseOperator):
            raise ConfigError(
                f"{self!r} cannot be handed to {task!r}",
                "Give a mapped task its dataflow in partial().",
            )
        operator.set_upstream(self.upstream)
        if hasattr(operator, "op_kwargs"):
            operator.op_kwargs = {**operator.op_kwargs, name: self}
        # Fields are rendered in order, so this one goes first.
        fields = [each for each in operator.template_fields if each != _HANDED]
        operator.template_fields = (_HANDED, *fields)
        setattr(operator, _HANDED, {**getattr(operator, _HANDED, {}), name: self})

    def iter_references(self) -> Iterator[tuple[Any, str]]:
        yield self.upstream, _RESULT

    def resolve(self, context: Any, **options: Any) -> Any:
        """Airflow calls this as it renders the downstream task's fields."""
        delivered = context.setdefault("dataflows", {})
        names = list(self._names_in(context["task"]))
        known = [name for name in names if name in delivered]
        value = delivered[known[0]] if known else self._pull(context, options)
        delivered.update(dict.fromkeys(names, value))
        return value

    @property
    def _stores_elsewhere(self) -> bool:
        own = type(self)
        return (own.serialize, own.deserialize) != (Dataflow.serialize, Dataflow.deserialize)

    def _pull(self, context: Any, options: Mapping[str, Any]) -> Any:
        result = XComArg(self.upstream).resolve(context, **options)
        storing = _storing_dataflows(self.upstream)
        if self._stores_elsewhere:
            storing[self.index] = self
        for index, flow in storing.items():
            if index is None:
                result = flow.deserialize(result, context)
            elif self.index in (None, index):
                value = flow.deserialize(element(result, index, self.upstream), context)
                result = with_element(result, index, value)
        return result if self.index is None else element(result, self.index, self.upstream)

    def _names_in(self, task: Any) -> Iterator[str]:
        arguments: dict[str, Any] = {
            field: getattr(task, field, None) for field in task.template_fields
        }
        if arguments.get("op_args") and hasattr(task, "python_callable"):
            parameters = inspect.signature(task.python_callable).parameters
            arguments |= zip(parameters, arguments["op_args"], strict=False)
        for field in ("op_kwargs", _HANDED):
            if isinstance(named := arguments.get(field), Mapping):
                arguments |= named
        return (name for name, value in arguments.items() if value is self)


def _storing_dataflows(task: Any) -> dict[Index | None, Dataflow]:
    """The dataflows that store a task's result, or elements of it, outside XCom."""
    return dict(getattr(task, _STORING, {}))


def _store_result(flow: Dataflow) -> None:
    task = flow.upstream
    if not isinstance(task, BaseOperator):
        raise ConfigError(
            f"{flow!r} starts at a mapped task", "Map a task group that holds both tasks instead."
        )
    storing: dict[Index | None, Dataflow] = vars(task).setdefault(_STORING, {})
    for index, other in storing.items():
        overlap = (
            type(other) is not type(flow) if index == flow.index else None in (index, flow.index)
        )
        if overlap:
            raise ConfigError(
                f"{flow!r} and {other!r} would both store the same value",
                "Keep one of them; a plain Dataflow can read what another has stored.",
            )
    storing.setdefault(flow.index, flow)
    for method in _RUNNING:
        vars(task)[method] = partial(_run_and_store, method)
        vars(task)[method].__name__ = method


def _run_and_store(method: str, context: Any, **keywords: Any) -> Any:
    # Airflow runs a copy of the operator, with its templates rendered.
    task = context["task"]
    # Set aside, or a resumed operator that calls `execute` would store its result twice.
    wrappers = {each: vars(task).pop(each) for each in _RUNNING}
    try:
        result = getattr(task, method)(context=context, **keywords)
    finally:
        vars(task).update(wrappers)
    storing = _storing_dataflows(task)
    if None in storing:
        return storing[None].serialize(result, context)
    # A bad index fails before anything is stored.
    values = {index: element(result, index, task) for index in storing if index is not None}
    for index, value in values.items():
        result = with_element(result, index, storing[index].serialize(value, context))
    return result
