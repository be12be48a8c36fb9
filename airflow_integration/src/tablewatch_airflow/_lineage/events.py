"""Asset events and tables as OpenLineage describes them. This needs the OpenLineage provider."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import attrs
from airflow.providers.openlineage import conf
from airflow.providers.openlineage.utils.utils import translate_airflow_asset
from openlineage.client.event_v2 import Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import RunFacet, dataset_version_dataset, job_type_job
from openlineage.client.uuid import generate_new_uuid, generate_static_uuid

from tablewatch import Event
from tablewatch.lineage import dataset_name
from tablewatch_airflow._airflow.compat import Asset
from tablewatch_airflow._airflow.events import event_in

_PRODUCER = f"pkg:pypi/tablewatch-airflow@{version('tablewatch-airflow')}"
_LARGEST_EXTRA = 16 * 1024
_EPOCH = datetime.fromtimestamp(0, UTC)


@attrs.define
class AirflowAssetEventRunFacet(RunFacet):
    asset: dict[str, Any]
    event: dict[str, Any]


def run_events(asset_event: Any, time: datetime) -> list[RunEvent]:
    """The START and COMPLETE of the run that stands for one event of a watcher."""
    asset, event = asset_event.asset, event_in(asset_event.extra)
    date = getattr(asset_event, "partition_date", None)
    facet = AirflowAssetEventRunFacet(
        asset={"name": asset.name, "uri": asset.uri, "group": asset.group, **_extra(asset.extra)},
        event={
            **_extra(asset_event.extra),
            "partition_key": asset_event.partition_key,
            "partition_date": date and date.isoformat(),
            "source_aliases": [alias.name for alias in asset_event.source_aliases],
        },
        producer=_PRODUCER,
    )
    run = Run(runId=_run_id(asset.name, event, time), facets={"airflowAssetEvent": facet})
    job_type = job_type_job.JobTypeJobFacet(
        processingType="BATCH", integration="AIRFLOW", jobType="ASSET_WATCHER", producer=_PRODUCER
    )
    job = Job(conf.namespace(), f"asset_watcher:{asset.name}", facets={"jobType": job_type})
    dataset = output_dataset(asset.uri, event.table if event else None, event)
    return [
        RunEvent(
            eventType=state,
            eventTime=time.isoformat(),
            run=run,
            job=job,
            inputs=[],
            outputs=[dataset],
            producer=_PRODUCER,
        )
        for state in (RunState.START, RunState.COMPLETE)
    ]


def output_dataset(uri: str, table: str | None, event: Event | None) -> OutputDataset:
    """An asset's dataset, at the event's version."""
    facets: dict[str, Any] = {}
    if event and event.version is not None:
        facets["version"] = dataset_version_dataset.DatasetVersionDatasetFacet(
            datasetVersion=event.version, producer=_PRODUCER
        )
    # A provider's name for the asset comes first, since that is what consumers' inlets get.
    if known := translate_airflow_asset(Asset(uri=uri), None):
        namespace, name = known.namespace, known.name
    elif table:
        namespace, name = dataset_name(table)
    elif (parts := urlsplit(uri)).netloc:
        namespace, name = f"{parts.scheme}://{parts.netloc}", parts.path.lstrip("/") or "/"
    else:
        namespace, name = conf.namespace(), uri
    return OutputDataset(namespace=namespace, name=name, facets=facets)


def _run_id(asset_name: str, event: Event | None, time: datetime) -> str:
    if event is None:
        return str(generate_new_uuid(time))
    # Nothing here differs in a redelivery. The name keeps apart the jobs of two assets on a table.
    committed = _EPOCH
    with suppress(ValueError):
        committed = max(_EPOCH, datetime.fromisoformat(event.timestamp or "").astimezone(UTC))
    return str(generate_static_uuid(committed, json.dumps([asset_name, event.dedup_id]).encode()))


def _extra(extra: Mapping[str, Any] | None) -> dict[str, Any]:
    text = json.dumps(extra or {}, default=str, ensure_ascii=False)
    # A copy, because masking secrets changes it in place.
    return {"extra": json.loads(text)} if len(text.encode()) <= _LARGEST_EXTRA else {}
