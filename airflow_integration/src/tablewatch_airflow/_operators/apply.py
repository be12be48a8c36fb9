"""The operator that keeps an SCD table current."""

from __future__ import annotations

import inspect
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from tablewatch import ConfigError, PluginError, Table
from tablewatch.lineage import dataset_name
from tablewatch.plugin import install_advice
from tablewatch_airflow._airflow.assets import (
    assets_among,
    find_asset,
    is_template,
    scheduling_assets,
    table_asset,
)
from tablewatch_airflow._airflow.internals import ResolveMixin
from tablewatch_airflow._connections.tables import open_table
from tablewatch_airflow._operators.producer import TableVersionProducerOperator

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage


class TableApplyOperator(TableVersionProducerOperator):
    """Applies a source's changes to an SCD1 or SCD2 target, which is its outlet.

    It then publishes the target's new version as `TableVersionProducerOperator` does, or is
    skipped. Looking at the target, rather than at what this try did, also announces the commit of
    an earlier try that failed just after making it. The run's summary is the XCom `summary`.

    :param source_conn_id: The connection to the source. By default, the environment's.
    :param target_conn_id: The same for the target.
    :param seed_conn_id: The same for the seed.

    The other arguments are those of `tablewatch_cdc.apply`, whether or not they are named here.
    Each may be a template, and so may each field of `shape`, `csv`, `dumps` and `validity`.
    """

    __module__ = "tablewatch_airflow._apply"
    template_fields: Sequence[str] = (
        *TableVersionProducerOperator.template_fields,
        "source",
        "source_conn_id",
        "seed_conn_id",
        "options",
    )

    def __init__(
        self,
        *,
        source: str | os.PathLike[str],
        target: str | os.PathLike[str],
        keys: str | Sequence[str] | None = None,
        scd: int = 1,
        sequence_by: str | Sequence[str] = (),
        delete_when: str | None = None,
        truncate_when: str | None = None,
        columns: Sequence[str] | None = None,
        except_columns: Sequence[str] = (),
        track: Sequence[str] | None = None,
        track_except: Sequence[str] = (),
        ignore_null_updates: bool = False,
        max_lateness: Any = None,
        resync: bool = False,
        target_format: str | None = None,
        engine: str = "duckdb",
        source_conn_id: str | None = None,
        target_conn_id: str | None = None,
        seed_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        given = kwargs | locals()
        defaults = _defaults_of_apply()
        options = {name: _renderable(given[name]) for name in defaults if name in given}
        kwargs = {name: value for name, value in kwargs.items() if name not in options}
        # default_args may hold these for other operators, and Airflow has then put them here.
        kwargs.update(table=target, conn_id=target_conn_id, format=None)
        kwargs.setdefault("partition_by", ())  # As an option of `apply`, it lays the target out.
        super().__init__(**kwargs)
        self.source = os.fspath(source) if isinstance(source, os.PathLike) else source
        self.source_conn_id = source_conn_id
        self.seed_conn_id = seed_conn_id
        self.options = options
        # Only a template that renders as nothing means the default: `unchanged_when` may be "".
        self._literal = [
            (name, field)
            for name, group in options.items()
            for field, value in (group.items() if isinstance(group, Mapping) else ())
            if not _is_pending(value)
        ]
        _typed({name: value for name, value in options.items() if not _is_pending(value)})
        if not is_template(self.source):
            # Airflow allows a URI one name, so an asset that the DAG already has comes first.
            known = assets_among([*self.inlets, *scheduling_assets(self.get_dag())])
            inlet = find_asset(self.source, known) or table_asset(self.source)
            if inlet not in self.inlets:
                self.inlets = [*self.inlets, inlet]

    def execute(self, context: Any) -> list[str] | None:
        try:
            from tablewatch_cdc import apply
        except ImportError:
            advice = install_advice("tablewatch-cdc")
            raise PluginError("this operator needs tablewatch-cdc", advice) from None

        options = _typed(self.options, self._literal)
        self.format = options.get("target_format")
        with ExitStack() as stack:
            source = stack.enter_context(open_table(self.source, self.source_conn_id))
            if seed := options.get("seed"):
                options["seed"] = stack.enter_context(open_table(seed, self.seed_conn_id))
            summary = apply(source, stack.enter_context(self._open_table()), **options)
        self.log.info("Applied: %s", summary)
        if self.do_xcom_push:
            context["ti"].xcom_push(key="summary", value=summary.to_dict())
        if summary.version is None:
            return self._unchanged(f"{source.url} has no changes yet")
        return super().execute(context)

    def get_openlineage_facets_on_start(self) -> OperatorLineage[Any, Any]:
        from openlineage.client.event_v2 import Dataset

        lineage = super().get_openlineage_facets_on_start()
        lineage.inputs.append(Dataset(*dataset_name(Table(self.source).url)))
        return lineage


def _defaults_of_apply() -> dict[str, Any]:
    try:
        from tablewatch_cdc import apply
    except ImportError:
        return {}  # A task reports it, since only workers may have the package.
    # Credentials belong in a connection: a DAG's arguments are stored and shown.
    ours = ("source", "target", "storage_options")
    parameters = inspect.signature(apply).parameters
    return {name: each.default for name, each in parameters.items() if name not in ours}


def _renderable(value: Any) -> Any:
    """Airflow renders and stores dicts and text, but not `apply`'s small objects or a path."""
    if is_dataclass(value):
        return dict(vars(value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_pending(value: object) -> bool:
    """Whether it is Jinja or another task's result, and so known only once the task runs."""
    return is_template(value) if isinstance(value, str) else isinstance(value, ResolveMixin)


def _typed(options: Mapping[str, Any], literal: Collection[tuple[str, str]] = ()) -> dict[str, Any]:
    """A template gives text, and the text "False" would be true."""
    defaults, typed = _defaults_of_apply(), dict(options)
    for name, value in options.items():
        default = defaults.get(name)
        if (kind := type(default)) in (bool, int):
            try:
                given = default if value in (None, "", "None") else value
                typed[name] = msgspec.convert(given, kind, strict=False)
            except msgspec.ValidationError:
                wanted = "true or false" if kind is bool else "a whole number"
                raise ConfigError(f"{name} is {value!r}", f"Give {wanted}.") from None
        elif default is not inspect.Parameter.empty and value in (None, "", "None"):
            typed[name] = default
        elif isinstance(value, Mapping):
            typed[name] = {
                field: each
                for field, each in value.items()
                if each not in ("", "None") or (name, field) in literal
            }
    if typed.get("scd", 1) not in (1, 2):
        raise ConfigError(f"scd is {typed['scd']!r}", "Give 1 or 2.")
    if typed.get("keys") is not None and not typed["keys"]:
        raise ConfigError("keys is empty", "Name the columns that identify a row.")
    return typed
