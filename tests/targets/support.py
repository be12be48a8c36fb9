"""Targets in each kind of home, driven through their writers, and the other engines' view."""

import io
import json
import shutil
from pathlib import Path

import fastavro
import pyarrow as pa
from deltalake import DeltaTable
from pyiceberg.catalog import load_catalog
from pyiceberg.table import StaticTable

from tablewatch import Table
from tablewatch.targets import Edit
from tablewatch.testing._targets import Engine


def rows(*ids, **more):
    return pa.table({"id": pa.array(ids, pa.int64()), "v": [f"v{id}" for id in ids], **more})


def opener(url, format, **arguments):
    def open():
        table = Table(url, **arguments)
        return table.plugins.part("target_writer", format).open(table)

    return open


class Target(Engine):
    def batches(self, ids):
        """One batch for each id, whose state is that id."""
        if self.open().read() is None:
            self.create(rows(0))
        return [self.add(rows(id), state=str(id)) for id in ids]

    def rules(self, schema=None, **options):
        return self.open().rules(self.head(), Edit(schema or rows(0).schema, "", **options))

    def delete(self, id, *positions):
        """Delete rows from the file that holds an id."""
        file = self.file_with(id)
        edit = Edit(
            self.stored(file).schema, "deleted", deletes={file.location: pa.array(positions)}
        )
        return self.open().submit(self.head(), edit)


class Delta(Target):
    def __init__(self, path):
        super().__init__(opener(path, "delta"), lambda: pa.table(self.theirs().scan()))
        self.path = Path(path)
        self.log = self.path / "_delta_log"

    def theirs(self):
        return DeltaTable(self.path)

    def versions(self):
        return sorted(int(file.stem) for file in self.log.glob("0*.json"))

    def actions(self, version=None):
        """One commit's, by kind."""
        version = self.versions()[-1] if version is None else version
        found = {}
        for line in (self.log / f"{version:020}.json").read_text().splitlines():
            ((kind, action),) = json.loads(line).items()
            found.setdefault(kind, []).append(action)
        return found

    def metadata(self):
        found = (self.actions(version).get("metaData") for version in reversed(self.versions()))
        return next(filter(None, found))[0]

    def commit(self, *actions):
        text = "".join(json.dumps(action) + "\n" for action in actions)
        (self.log / f"{self.versions()[-1] + 1:020}.json").write_text(text)

    def alter(self, properties=(), columns=None, protocol=None):
        """What deltalake cannot do. `columns` changes the schema's fields, given by name."""
        metadata = self.metadata()
        schema = json.loads(metadata["schemaString"])
        if columns:
            columns({field["name"]: field for field in schema["fields"]})
        metadata["configuration"].update(properties)
        metadata["schemaString"] = json.dumps(schema)
        self.commit({"metaData": metadata}, *[{"protocol": protocol}] * bool(protocol))

    def set_back(self, version):
        self.theirs().restore(int(version))

    def forget_history(self):
        """Leave a checkpoint, and nothing else that says how the table came to be."""
        self.commit({"commitInfo": {"operation": "VACUUM END"}})
        self.theirs().create_checkpoint()
        head = self.versions()[-1]
        for file in self.log.glob("0*"):
            if file.name < f"{head:020}":
                file.unlink()


class Iceberg(Target):
    """In a folder, or in a SQL catalog, through which pyiceberg can write it too."""

    def __init__(self, path, in_catalog=False):
        self.path, self.catalog = Path(path), None
        open = opener(path, "iceberg")
        if in_catalog:
            self.path.mkdir(exist_ok=True)
            properties = {"uri": f"sqlite:///{path}/catalog.db", "warehouse": f"file://{path}"}
            self.catalog = load_catalog("lake", **properties)
            open = opener("iceberg://lake/db.target", "iceberg", options={"catalog": properties})
        super().__init__(open, lambda: self.theirs().scan().to_arrow())

    def theirs(self):
        if self.catalog:
            return self.catalog.load_table("db.target")
        return StaticTable.from_metadata(str(self.path))

    def alter(self, change):
        """Commit a change of the metadata's JSON, in a folder."""
        hint = self.path / "metadata" / "version-hint.text"
        number = int(hint.read_text())
        metadata = json.loads(hint.with_name(f"v{number}.metadata.json").read_text())
        change(metadata)
        hint.with_name(f"v{number + 1}.metadata.json").write_text(json.dumps(metadata))
        hint.write_text(str(number + 1))

    def set_back(self, version):
        def move(metadata):
            metadata["current-snapshot-id"] = metadata["refs"]["main"]["snapshot-id"] = int(version)

        if self.catalog:
            self.theirs().manage_snapshots().rollback_to_snapshot(int(version)).commit()
        else:
            self.alter(move)

    def set(self, properties):
        if self.catalog:
            self.theirs().transaction().set_properties(properties).commit_transaction()
        else:
            self.alter(lambda metadata: metadata["properties"].update(properties))


HOMES = {"delta": Delta, "iceberg": Iceberg, "catalog": lambda path: Iceberg(path, True)}


def moved_copy(fixture, made_in, folder):
    """A copy of stored tables, with the absolute paths in their metadata moved along."""

    def moved(value):
        if isinstance(value, dict):
            return {name: moved(each) for name, each in value.items()}
        return value.replace(made_in, str(folder)) if isinstance(value, str) else value

    shutil.copytree(fixture, folder)
    for path in folder.rglob("*.json"):
        path.write_text(moved(path.read_text()))
    for path in folder.rglob("*.avro"):
        reader = fastavro.reader(io.BytesIO(path.read_bytes()))
        header = {name: value for name, value in reader.metadata.items() if "avro." not in name}
        with path.open("wb") as file:
            fastavro.writer(file, reader.writer_schema, map(moved, reader), metadata=header)
    return folder
