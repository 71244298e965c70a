"""From a path, a folder or a glob to the data files that it names."""

from __future__ import annotations

import fnmatch
import itertools
import json
import os
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow.fs as arrow_fs

from twinset.errors import ArgumentError, DataError
from twinset.files import card, hub
from twinset.files.paths import FORMATS, File, Paths, each_path, locate
from twinset.store import manifest

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(rf"0|-?[1-9][0-9]{{0,17}}|{_NO_PARTITION}")
_WILD = re.compile(r"[*?[]")
#: Never data.
_METADATA = re.compile(
    r"(?i)(readme|licen[cs]e|copying|notice|citation|changelog|(md5|sha\d+)sums?)(\.(txt|md|rst))?"
    r"|requirements\.txt|(dataset[_-](infos?|dict|metadata)|datapackage)\.json"
    r"|cache-[0-9a-f]{16}.*\.arrow|thumbs\.db|desktop\.ini|~\$.*"
)
#: config.json is metadata among CSV files, but among JSON files it may be data.
_MAYBE_METADATA = re.compile(
    r"(?i)(notes?|info|meta|metadata|state|schema|config|manifest|stats)\.(txt|json)"
)
#: Documents, code, checksums and media.
_NOT_TABLES = re.compile(
    r"md|rst|pdf|html?|docx?|bib|cff|py|pyc|r|rmd|qmd|rproj|ipynb|sh|sql|ya?ml|toml|ini|cfg|log|lock"
    r"|crc|md5|sha\d+|png|jpe?g|gif|svg|webp|bmp|tiff?|wav|mp3|flac|ogg|mp4"
)


def find(
    paths: Paths,
    system: arrow_fs.FileSystem | None,
    format: str | None,
    split: str | None = None,
    config: str | None = None,
) -> list[File]:
    """The files that a path, a folder, a glob or a list of these names, in natural order."""
    if not (given := each_path(paths)):
        raise ArgumentError("Give at least one path.")
    found = []
    for place in (locate(path, system) for path in given):
        is_folder = place.info().type == arrow_fs.FileType.Directory
        configs = card.configs_of(place) if is_folder else []
        if configs or config:
            root = replace(place, path=place.path.rstrip("/"))
            found += _by_card(root, configs, config, format, split)
        else:
            found += _expand(place, format, split)
    return found


def _by_card(
    root: File, configs: list[card.Config], name: str | None, format: str | None, split: str | None
) -> list[File]:
    def matching(config: card.Config, pattern: str) -> list[str]:
        parts = [part for part in f"{config.folder}/{pattern}".split("/") if part not in ("", ".")]
        return sorted(set(_glob(root, parts or ["**"])), key=_natural)

    chosen = card.chosen_config(root, configs, name)
    if not chosen.splits:
        return _expand(root.child(chosen.folder) if chosen.folder else root, format, split)
    wanted = hub.wanted_splits(root, list(chosen.splits), split)
    files = []
    for pattern in (pattern for each in wanted for pattern in chosen.splits[each]):
        if not (paths := matching(chosen, pattern)):
            raise FileNotFoundError(f"The card of {root} names {pattern}, which matches no file.")
        files += [replace(root, path=path) for path in paths]
    files = _data_among(list({file.path: file for file in files}.values()), format)
    if not files:
        raise FileNotFoundError(f"The card of {root} names no data file.")
    named, suffixes = set(), {file.suffix for file in files}
    for config in configs:
        for pattern in itertools.chain(*config.splits.values()) if config.splits else ["**"]:
            named.update(matching(config, pattern))
    for file in _in_folder(root):
        is_data = not (_METADATA.fullmatch(file.name) or _MAYBE_METADATA.fullmatch(file.name))
        if is_data and file.suffix in suffixes and file.path not in named:
            raise ArgumentError(
                f"The card of {root} puts {file} in no split. Choose files with a glob."
            )
    return _partitioned(files, root)


def is_metadata(name: str) -> bool:
    return bool(_METADATA.fullmatch(name))


def _expand(place: File, format: str | None, split: str | None) -> list[File]:
    kind, parts = place.info().type, place.path.split("/")
    is_folder = kind == arrow_fs.FileType.Directory
    if is_folder:
        root = replace(place, path=place.path.rstrip("/"))
        found = _data_among(_in_folder(root), format)
    elif kind == arrow_fs.FileType.File:
        root, found = replace(place, path="/".join(parts[:-1])), [place]
    else:
        first = next((i for i, part in enumerate(parts) if _WILD.search(part)), None)
        root = replace(place, path="/".join(parts[:first]))
        # Cameras give photos names such as _DSC0001.JPG.
        hiding = "." if format == "images" else "._"
        matches = set() if first is None else set(_glob(root, parts[first:], hiding))
        found = [replace(place, path=path) for path in sorted(matches, key=_natural)]
        found = [file for file in found if not _METADATA.fullmatch(file.name)] or found
    if not found:
        raise FileNotFoundError(f"There is no data file at {place}.")
    found = _partitioned(found, root)
    return hub.in_split(root, found, split) if is_folder or split is not None else found


def _entries(folder: File) -> dict[str, bool]:
    """The names in a folder, and whether each is a folder."""
    listed = folder.entries()
    found = {entry.base_name: entry.type == arrow_fs.FileType.Directory for entry in listed}
    # Arrow leaves out a broken link, such as a shard that was not downloaded.
    is_here = folder.is_local and os.path.isdir(folder.path)
    return dict.fromkeys(os.listdir(folder.child("").path) if is_here else (), False) | found


def _in_folder(folder: File) -> list[File]:
    entries = _entries(folder)
    if manifest.NAME in entries:
        if "key" in json.loads(folder.child(manifest.NAME).read_bytes()):
            # A cache, which may well lie beside the files that it was built from.
            return []
        raise DataError(f"{folder} is a saved dataset. Open it by its own path, or as a `split`.")
    if "_delta_log" in entries:
        raise DataError(
            f"{folder} is a Delta table, whose files also hold deleted rows. Give the list of its "
            "current files."
        )
    if (saved := hub.saved_files(folder, entries)) is not None:
        return saved
    found = []
    for name, is_folder in entries.items():
        if not name.startswith((".", "_")) or (is_folder and name[0] == "_" and "=" in name):
            found += _in_folder(folder.child(name)) if is_folder else [folder.child(name)]
    return sorted(found, key=lambda file: _natural(file.path))


def _data_among(files: Sequence[File], format: str | None) -> list[File]:
    """Less what is known not to be data. Any other file is then read, or refused by name."""
    files = [file for file in files if not _METADATA.fullmatch(file.name)]
    if format != "text":
        tables = [file for file in files if not _NOT_TABLES.fullmatch(file.suffix)]
        files = tables if tables or format is None else files
    data = [file for file in files if not _MAYBE_METADATA.fullmatch(file.name)]
    suffixes = {file.suffix for file in data}
    for file in files:
        if _MAYBE_METADATA.fullmatch(file.name) and file.suffix in suffixes:
            raise ArgumentError(
                f"{file} may be data or metadata. Choose files with a glob, like *.{file.suffix}."
            )
    return data or [file for file in files if file.suffix in FORMATS]


def _partitioned(files: Sequence[File], root: File) -> list[File]:
    spelled = [re.findall(r"([^/=]+)=([^/]*)(?=/)", file.path[len(root.path) :]) for file in files]
    texts = {key for pairs in spelled for key, value in pairs if not _INTEGER.fullmatch(value)}
    return [
        replace(file, partitions=tuple(_partition(k, v, k in texts) for k, v in pairs))
        for file, pairs in zip(files, spelled, strict=True)
    ]


def _partition(key: str, value: str, is_text: bool) -> tuple[str, str | int | None]:
    name = urllib.parse.unquote(key)
    if value == _NO_PARTITION:
        return name, None
    return name, urllib.parse.unquote(value) if is_text else int(value)


def _glob(folder: File, parts: list[str], hiding: str = "._") -> Iterator[str]:
    if parts[0] == "**":
        yield from _glob(folder, parts[1:] or ["*"], hiding)
    for name, is_folder in _entries(folder).items():
        hidden = name[0] in hiding and name[0] != parts[0][0]
        if hidden or not fnmatch.fnmatchcase(name, parts[0]):
            continue
        rest = parts if parts[0] == "**" else parts[1:]
        if not is_folder:
            yield from [] if rest else [folder.child(name).path]
        elif rest:
            yield from _glob(folder.child(name), rest, hiding)


def _natural(path: str) -> tuple[list[str | int], str]:
    """Puts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path
