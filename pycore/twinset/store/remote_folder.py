"""A dataset's folder on a remote store. It has no locks, and its manifest is written last."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinset.errors import RemoteError, StorageError
from twinset.store import folder as folders
from twinset.store import manifest
from twinset.store.remote import RemoteFile, Store
from twinset.store.requests import in_parallel
from twinset.store.systems import Stat


@dataclass(frozen=True)
class RemoteFolder:
    store: Store
    path: str

    def __str__(self) -> str:
        return self.store.name(self.path)

    def path_of(self, name: str) -> str:
        return f"{self.path.rstrip('/')}/{name}"

    def file(self, entry: dict[str, Any]) -> RemoteFile:
        """A file that a manifest names. It never changes, since its name has its generation."""
        stat = Stat(entry["bytes"], f"{entry['bytes']} {entry.get('crc')}")
        return RemoteFile(self.store, self.path_of(entry["file"]), stat)

    def manifest(self) -> dict[str, Any]:
        return manifest.parse(self.store.read_whole(self.path_of(manifest.NAME)), str(self))

    def check_ours(self) -> dict[str, Any] | None:
        """Refuse a folder that holds anything else. Returns its manifest, if it has one."""
        if self.store.info(self.path).is_file:
            raise StorageError(f"{self} is a file, and a dataset needs a folder.")
        names = [entry.base_name for entry in self.store.entries(self.path)]
        folders.check_names(str(self), names)
        return self.manifest() if manifest.NAME in names else None

    def upload(self, file: Path) -> None:
        self.store.write(self.path_of(file.name), file)

    def remove(self, names: Iterable[str]) -> None:
        """What cannot be removed stays, and harms no reader."""

        def remove(name: str) -> None:
            path = self.path_of(name)
            with contextlib.suppress(OSError, RemoteError):
                self.store.ask("remove", path, lambda system: system.remove(path), most=2)

        in_parallel(remove, names)
