"""Checks OpenLineage run events.

No package ships OpenLineage's JSON schema, so the rules of its version 2-0-2 for a run event and
for the standard facets in use are stated here. To check against the published files as well, set
OPENLINEAGE_SPEC to the `spec` folder of a checkout of OpenLineage.
"""

import json
import os
from pathlib import Path

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

TEXT = {"type": "string"}
URI = TEXT | {"pattern": r"^[a-z][a-z0-9+.-]*:\S+$"}
TIME = TEXT | {"pattern": r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$"}


def record(required, **optional):
    return {"type": "object", "required": [*required], "properties": required | optional}


def facets(**known):
    base = {"_producer": URI, "_schemaURL": URI}
    properties = {name: record(base | fields) for name, fields in known.items()}
    return {"type": "object", "properties": properties, "additionalProperties": record(base)}


NAME = {"namespace": TEXT, "name": TEXT}
DATASETS = {"type": "array", "items": record(NAME, facets=facets(version={"datasetVersion": TEXT}))}
RUN_EVENT = record(
    {
        "eventTime": TIME,
        "producer": URI,
        "schemaURL": URI,
        "run": record({"runId": TEXT | {"format": "uuid"}}, facets=facets()),
        "job": record(NAME, facets=facets(jobType={"processingType": TEXT, "integration": TEXT})),
    },
    eventType={"enum": ["START", "RUNNING", "COMPLETE", "ABORT", "FAIL", "OTHER"]},
    inputs=DATASETS,
    outputs=DATASETS,
)


def validate(event):
    formats = Draft202012Validator.FORMAT_CHECKER
    Draft202012Validator(RUN_EVENT, format_checker=formats).validate(event)
    if folder := os.environ.get("OPENLINEAGE_SPEC"):
        schemas = [json.loads(path.read_text()) for path in Path(folder).rglob("*.json")]
        registry = Registry().with_resources(
            (each["$id"], Resource.from_contents(each)) for each in schemas if "$id" in each
        )
        owners = [event["run"], event["job"], *event["outputs"]]
        found = [each for owner in owners for each in owner["facets"].values()]
        for part in [event, *found]:
            schema = {"$ref": part.get("schemaURL") or part["_schemaURL"]}
            Draft202012Validator(schema, registry=registry, format_checker=formats).validate(part)
