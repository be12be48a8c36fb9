"""Which snapshots a commit expires, so that the metadata stops growing."""

from __future__ import annotations

from itertools import pairwise

from tablewatch_iceberg._target.metadata import Json, TargetMetadata
from tablewatch_iceberg._target.state import MARK, MOVED

# Iceberg's default is five days, which for a batch every ten seconds is 43,200 snapshots.
_KEPT = 100
#: How many manifests a snapshot of ours has. Their names follow from that of its list.
MANIFESTS = "tablewatch.manifests"


def expire(metadata: TargetMetadata, now: int) -> tuple[frozenset[int], list[str]]:
    """The snapshots that go as one more is added, and the files that only they name."""
    if metadata.properties.get("gc.enabled", "").strip().lower() == "false":
        return frozenset(), []
    refs = dict(metadata.json.get("refs") or {})
    main = refs.pop("main", {})
    count, age = (
        main.get(name) or metadata.number(f"history.expire.{name}", 0)
        for name in ("min-snapshots-to-keep", "max-snapshot-age-ms")
    )
    pinned = {ref["snapshot-id"] for ref in refs.values()}
    for ref in (each for each in refs.values() if each["type"] == "branch"):
        pinned.update(each["snapshot-id"] for each in metadata.ancestors(ref["snapshot-id"]))
    on_main = {each["snapshot-id"] for each in metadata.ancestry}
    aside = [each for id, each in metadata.snapshots.items() if id not in on_main]
    branched = max((each["sequence-number"] for each in aside if not _is_own(each)), default=0)
    expired, files = set(), []
    for child, snapshot in pairwise(metadata.ancestry[max(count, _KEPT) - 2 :]):
        if snapshot["snapshot-id"] in pinned or snapshot["timestamp-ms"] > now - age:
            continue
        expired.add(snapshot["snapshot-id"])
        files.append(listing := snapshot["manifest-list"])
        # We write all manifests anew, but another writer's snapshot can go on naming ours.
        if _is_own(snapshot) and _is_own(child) and branched < snapshot["sequence-number"]:
            own = range(int(snapshot["summary"].get(MANIFESTS, 0)))
            files += [manifest_path(listing, number) for number in own]
    return frozenset(expired), files


def manifest_path(listing: str, number: int) -> str:
    folder, _, name = listing.removesuffix(".avro").rpartition("/")
    return f"{folder}/{name[-36:]}-m{number}.avro"


def _is_own(snapshot: Json) -> bool:
    return (snapshot.get("summary") or {}).get(MARK) == MOVED
