"""What pyiceberg still reads and writes itself, a catalog's metadata files, goes through core."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from pyiceberg.io import FileIO, InputFile, OutputFile, load_file_io

from tablewatch.plugin import open_storage
from tablewatch.targets import Folder
from tablewatch_iceberg._metadata.places import place_of
from tablewatch_iceberg._sources.properties import GIVEN_OPTIONS, storage_options


class StorageFileIO(FileIO):
    """pyiceberg makes one from a catalog's properties, which hold the table's storage options."""

    def new_input(self, location: str) -> InputFile:
        folder = self._folder(location)
        return _File(location, folder) if folder else self._own(location).new_input(location)

    def new_output(self, location: str) -> OutputFile:
        folder = self._folder(location)
        return _File(location, folder) if folder else self._own(location).new_output(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        url = location if isinstance(location, str) else location.location
        (self._folder(url) or self._own(url)).delete(url)

    def _folder(self, url: str) -> Folder | None:
        place = place_of(url)
        if not place.in_object_store:
            return None
        given: Any = self.properties.get(GIVEN_OPTIONS)
        options = given or storage_options(self.properties, place.store)
        return None if options is None else Folder(open_storage(place.store, options))

    def _own(self, url: str) -> FileIO:
        return load_file_io({**self.properties, "py-io-impl": ""}, url)


class _File(InputFile, OutputFile):
    def __init__(self, location: str, folder: Folder) -> None:
        super().__init__(location)
        self._folder = folder

    def __len__(self) -> int:
        with self.open() as file:
            return int(file.seek(0, os.SEEK_END))

    def exists(self) -> bool:
        with suppress(FileNotFoundError), self.open():
            return True
        return False

    def open(self, seekable: bool = True) -> Any:
        # With a size of 0 the file is fetched whole, and not first asked for its size.
        return self._folder.open(self.location, "rb", size=0)

    def create(self, overwrite: bool = False) -> Any:
        return self._folder.open(self.location, "wb")

    def to_input_file(self) -> _File:
        return self
