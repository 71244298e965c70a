"""Where a dataset is written: a local folder, or a remote one by way of the local disk."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from twinset.errors import ArgumentError, RemoteError, shown
from twinset.store import cache_folder, manifest
from twinset.store import folder as folders
from twinset.store.atomic import write_json
from twinset.store.generation import Generation, LocalGeneration, RemoteGeneration
from twinset.store.remote import RemoteFile, located
from twinset.store.remote_folder import RemoteFolder
from twinset.store.requests import Request, in_parallel, on_request_thread

#: So many shards may be on their way while the next is written.
_UPLOADS = 2


class Destination:
    def __init__(self, folder: Path) -> None:
        #: The local folder with the writer's lock and its drafts.
        self.folder = folder

    def __str__(self) -> str:
        return str(self.folder)

    def check_ours(self) -> dict[str, Any] | None:
        """Refuse a folder that holds anything else. Returns its manifest, if it has one."""
        return folders.check_ours(self.folder)

    def current(self) -> Generation:
        return LocalGeneration.current(self.folder)

    def writing(self) -> contextlib.AbstractContextManager[None]:
        return folders.writing(self.folder)

    def send(self, shard: Path) -> None:
        """A draft's shard is finished. It may leave the local disk."""

    def wait_for_uploads(self) -> None:
        """Until few enough shards are on their way."""

    def deliver(self, shard: Path, draft: Path) -> None:
        """Add a shard that another process wrote, if that can reach the draft."""
        with contextlib.suppress(OSError):
            # A half-copied file must not have the shard's name.
            with open(part := shutil.move(shard, draft / f"{shard.name}.part"), "r+b") as file:
                os.fsync(file.fileno())
            os.replace(part, draft / shard.name)

    def holds(self, shard: dict[str, Any]) -> bool:
        """Whether a shard that has left the local disk has arrived."""
        return False

    def borrowed(self, shard: Path) -> contextlib.AbstractContextManager[None]:
        """Within the block, a shard is on the local disk again. It is not needed afterwards."""
        return contextlib.nullcontext()

    def discard(self, shards: list[str]) -> None:
        """These shards will not be published."""

    def publish(self, draft: Path, content: dict[str, Any]) -> None:
        folders.publish(self.folder, draft, content)


class RemoteDestination(Destination):
    """The lock holds on this machine only. Writers on others each publish a whole generation."""

    def __init__(self, remote: RemoteFolder) -> None:
        super().__init__(cache_folder.place_for("uploads", remote.store.identity(remote.path)))
        self._remote, self._is_claimed = remote, False
        self._uploads: deque[Request[None]] = deque()
        #: The files that a manifest names or may name, which stay until another has replaced it.
        self._published: set[str] = set()

    def __str__(self) -> str:
        return str(self._remote)

    def __reduce__(self) -> tuple[object, ...]:
        return RemoteDestination, (self._remote,)

    def check_ours(self) -> dict[str, Any] | None:
        content = self._remote.check_ours()
        self._published = {entry["file"] for entry in manifest.files(content)} if content else set()
        return content

    def current(self) -> Generation:
        return RemoteGeneration(self._remote, self._remote.manifest())

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with super().writing():
            try:
                yield
            finally:
                with contextlib.suppress(OSError, RemoteError):
                    self._wait(0)

    def _claim(self) -> None:
        """Mark the folder as twinset's, so that what a killed writer leaves is known as such."""
        if not self._is_claimed:
            path = self._remote.path
            self._remote.store.ask("make", path, lambda system: system.make_folder(path))
            self._remote.upload(self.folder / folders.LOCK)
            self._is_claimed = True

    def _wait(self, most: int) -> None:
        while len(self._uploads) > most:
            # After an interrupt, it must still be among them.
            self._uploads[0].wait()
            self._uploads.popleft().result()

    def send(self, shard: Path) -> None:
        def move() -> None:
            self._claim()
            self._remote.upload(shard)
            shard.unlink()

        self._uploads.append(Request(move))
        # No interrupt reaches a write on another thread, so whoever started that one waits.
        if not on_request_thread():
            self.wait_for_uploads()

    def wait_for_uploads(self) -> None:
        self._wait(_UPLOADS)

    def deliver(self, shard: Path, draft: Path) -> None:
        with contextlib.suppress(OSError, RemoteError):
            self._remote.upload(shard)

    def holds(self, shard: dict[str, Any]) -> bool:
        size = self._remote.store.info(self._remote.path_of(shard["file"])).size
        return bool(size == shard["bytes"])

    @contextlib.contextmanager
    def borrowed(self, shard: Path) -> Iterator[None]:
        self._wait(0)
        if not shard.exists():
            store, path = self._remote.store, self._remote.path_of(shard.name)
            shard.write_bytes(RemoteFile(store, path, store.stat(path)).read_all())
        yield
        shard.unlink()

    def discard(self, shards: list[str]) -> None:
        while self._uploads:
            with contextlib.suppress(OSError, RemoteError):
                self._wait(0)
        self._remote.remove(name for name in shards if name not in self._published)

    def publish(self, draft: Path, content: dict[str, Any]) -> None:
        self._claim()
        self._wait(0)
        files = [draft / entry["file"] for entry in manifest.files(content)]
        in_parallel(self._remote.upload, filter(Path.exists, files))
        write_json(manifest.sealed(content), draft / manifest.NAME)
        names = {file.name for file in files}
        self._published |= names
        self._remote.upload(draft / manifest.NAME)
        folders.tidy(self.folder, None)
        self._remote.remove(self._published - names)


def destination(path: object, filesystem: object) -> Destination:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"A path must be text, not {shown(path)}.")
    store, own = located(os.fspath(path), filesystem)
    if store is None:
        return Destination(folders.local_path(own))
    return RemoteDestination(RemoteFolder(store, own.rstrip("/")))
