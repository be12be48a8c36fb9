"""The operator that keeps an SCD table current."""

from __future__ import annotations

import inspect
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tablewatch import PluginError, Table
from tablewatch.lineage import dataset_name
from tablewatch.plugin import install_advice
from tablewatch_airflow._airflow.compat import AirflowSkipException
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

    The other arguments are those of `tablewatch_cdc.apply`, whether or not they are named here.
    """

    __module__ = "tablewatch_airflow._apply"
    template_fields: Sequence[str] = (
        *TableVersionProducerOperator.template_fields,
        "source",
        "source_conn_id",
    )

    def __init__(
        self,
        *,
        source: str | os.PathLike[str],
        target: str | os.PathLike[str],
        keys: str | Sequence[str],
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
        **kwargs: Any,
    ) -> None:
        given = kwargs | locals()
        self._options = {name: given[name] for name in _options_of_apply() if name in given}
        kwargs = {name: value for name, value in kwargs.items() if name not in self._options}
        # default_args may hold these for other operators, and Airflow has then put them here.
        kwargs.update(table=target, conn_id=target_conn_id, format=target_format)
        super().__init__(**kwargs)
        self.source = os.fspath(source) if isinstance(source, os.PathLike) else source
        self.source_conn_id = source_conn_id

    def execute(self, context: Any) -> None:
        try:
            from tablewatch_cdc import apply
        except ImportError:
            advice = install_advice("tablewatch-cdc")
            raise PluginError("this operator needs tablewatch-cdc", advice) from None

        with open_table(self.source, self.source_conn_id) as source, self._open_table() as target:
            summary = apply(source, target, **self._options)
        self.log.info("Applied: %s", summary)
        if self.do_xcom_push:
            context["ti"].xcom_push(key="summary", value=summary.to_dict())
        if summary.version is None:
            raise AirflowSkipException(f"{source.url} has no changes yet")
        super().execute(context)

    def get_openlineage_facets_on_start(self) -> OperatorLineage[Any, Any]:
        from openlineage.client.event_v2 import Dataset

        lineage = super().get_openlineage_facets_on_start()
        lineage.inputs.append(Dataset(*dataset_name(Table(self.source).url)))
        return lineage


def _options_of_apply() -> set[str]:
    try:
        from tablewatch_cdc import apply
    except ImportError:
        return set()  # A task reports it, since only workers may have the package.
    # Credentials belong in a connection: a DAG's arguments are stored and shown.
    return inspect.signature(apply).parameters.keys() - {"source", "target", "storage_options"}
