"""Finds the images in a folder, and their classes. It takes about a second for a million files."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from typing import NamedTuple

from twinset.errors import ArgumentError, DataError
from twinset.files import hub, listing
from twinset.files.paths import FORMATS, File
from twinset.store import folder as folders
from twinset.store import manifest

#: With some that cannot be decoded, so that such a file is an error and is not quietly left out.
IMAGE_SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif"}
    | {"ppm", "pgm", "pbm", "pnm", "heic", "heif", "avif", "jxl", "jp2"}
)
#: What often lies beside each image. Any other file is recognised by its first bytes.
_SIDECARS = frozenset({"xml", "xmp", "mat", "cat", "caption", "pts", "md", "pdf", "py", "zip"})
_MAGIC = re.compile(
    rb"(?s)\xff\xd8\xff|\x89PNG\r\n|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|GIF8[79]a"
)
_NOT_CLASSES = ("__MACOSX", "__pycache__", "@eaDir")


class Listing(NamedTuple):
    #: Each folder that has images, with its class or None, and their names.
    folders: list[tuple[File, str | None, list[str]]]
    classes: set[str]


class HoldsTablesError(Exception):
    """The folder is not one of images."""


class Lister:
    """Unless it `insists`, it gives up on a folder with tables, which then are what is read."""

    def __init__(self, insists: bool) -> None:
        self._insists, self._texts, self._images = insists, 0, 0

    def in_folder(self, root: File, split: str | None) -> Listing:
        parts = {name: self._by_class(root.child(name)) for name in self._splits(root, split)}
        whole = None if parts else self._by_class(root)
        if not self._images or self._texts >= self._images:
            raise HoldsTablesError
        if whole is not None and split is None:
            return _checked(_not_wrapped(root, whole))
        names = {name.lower(): name for name, part in parts.items() if part.folders}
        if split is None and len(names) > 1:
            raise ArgumentError(
                f"{root} has the splits {', '.join(names.values())}. Choose one with `split`."
            )
        wanted, *others = hub.wanted_splits(root, list(names), split and split.lower())
        if others:
            raise ArgumentError(f"{root} has both {wanted} and {others[0]}. Name one as `split`.")
        # A class has the same code in every split, also if some split lacks it.
        labelled = [part for part in parts.values() if len(part.classes) > 1]
        own = _checked(parts[names[wanted]])
        classes = own.classes.union(*(part.classes for part in labelled)) if own.classes else set()
        return Listing(own.folders, classes)

    def _splits(self, root: File, split: str | None) -> Iterator[str]:
        """One folder called `train` among others is a class of vehicles."""
        files, names = _entries(root)
        known = _splits_among(names)
        if split in names or len(known) > 1 or known == names:
            # train.csv may be what `split` means, but labels.csv cannot be.
            self._among(root, [name for name in files if split is None or _around_split(name)])
            yield from (name for name in names if name in known or name == split)

    def _by_class(self, root: File) -> Listing:
        files, names = _entries(root)
        found = Listing([], set())
        if loose := self._among(root, files):
            found.folders.append((root, None, loose))
        for name in names:
            below = list(self._walk(root.child(name), (_real(root),)))
            found.folders.extend((folder, name, images) for folder, images in below if images)
            is_empty = len(below) == 1 and not below[0][1] and not any(_entries(root.child(name)))
            if is_empty or any(images for _, images in below):
                found.classes.add(name)
        return found if any(of for _, of, _ in found.folders) else found._replace(classes=set())

    def _walk(self, folder: File, above: tuple[str, ...]) -> Iterator[tuple[File, list[str]]]:
        if (real := _real(folder)) in above:
            raise DataError(f"{folder} is a link to a folder that it lies in.")
        files, names = _entries(folder)
        if manifest.NAME in files or folders.LOCK in files:
            return
        yield folder, self._among(folder, files)
        for name in names:
            yield from self._walk(folder.child(name), (*above, real))

    def _among(self, folder: File, names: list[str]) -> list[str]:
        images = [
            name
            for name in names
            if name[0] != "."
            and (name.rpartition(".")[2].lower() in IMAGE_SUFFIXES or self._is_image(folder, name))
        ]
        self._images += len(images)
        return images

    def _is_image(self, folder: File, name: str) -> bool:
        file = folder.child(name)
        if file.suffix in _SIDECARS or listing.is_metadata(name):
            return False
        if file.suffix in FORMATS:
            if not self._insists and FORMATS[file.suffix] != "text":
                raise HoldsTablesError
            self._texts += not self._insists
            return False
        if file.is_local and not os.path.isfile(file.path):
            return False
        try:
            with open(file.path, "rb") if file.is_local else closing(file.open()) as source:
                return _MAGIC.match(source.read(16)) is not None
        except OSError:
            return False


def _around_split(name: str) -> tuple[str, str] | None:
    """What comes before and after a word such as `train`, if the name has one."""
    words = (word for word in re.finditer("[A-Z]?[a-z]+|[A-Z]+", name) if hub.is_split(word[0]))
    return next(((name[: word.start()], name[word.end() :]) for word in words), None)


def _splits_among(names: Collection[str]) -> list[str]:
    """Such as `val`, or `seg_train` beside `seg_test`, but not `test_tube` beside `train_car`."""
    rests = {name: rest for name in names if (rest := _around_split(name))}
    alike = Counter(rests.values())
    return [name for name, rest in rests.items() if hub.is_split(name) or alike[rest] > 1]


def _not_wrapped(root: File, found: Listing) -> Listing:
    """An unpacked archive often has one folder above the classes, which would be the only label."""
    if len(found.classes) == 1 and len(found.folders) > 1:
        only = root.child(*found.classes)
        if all(folder.path.startswith(f"{only.path}/") for folder, _, _ in found.folders):
            raise ArgumentError(
                f"All images lie in folders within {only}, so they would have one label. Read "
                "that folder instead."
            )
    return found


def _checked(found: Listing) -> Listing:
    folder, name, images = found.folders[0]
    if name is None and found.classes:
        raise ArgumentError(
            f"{folder.child(images[0])} has no class, but other images lie in the folders of "
            "classes. Move it, or choose files with a glob, like */*.jpg."
        )
    return found


def of_files(files: list[File]) -> Listing:
    """Files that were chosen by name. Their classes are the first folders in which they differ."""
    parents = [file.path.rpartition("/")[0] for file in files]
    depth = len(os.path.commonprefix([parent.split("/") for parent in set(parents)]))
    found = Listing([], set())
    for parent, group in itertools.groupby(zip(parents, files, strict=True), lambda pair: pair[0]):
        own, name = [file for _, file in group], next(iter(parent.split("/")[depth:]), None)
        found.folders.append((File(own[0].home, parent), name, [file.name for file in own]))
        found.classes.update([] if name is None else [name])
    if len(found.classes) > 1 and len(_splits_among(found.classes)) == len(found.classes):
        raise ArgumentError(
            f"These images lie in the splits {', '.join(sorted(found.classes))}, which are not "
            "classes. Read the folder that holds them, and choose one with `split`."
        )
    _checked(Listing(sorted(found.folders, key=lambda each: each[1] is not None), found.classes))
    return found


def _real(folder: File) -> str:
    return os.path.realpath(folder.path) if folder.is_local else folder.path


def _entries(folder: File) -> tuple[list[str], list[str]]:
    """The names of its files and of its folders, each sorted by code point."""
    files: list[str] = []
    others: list[str] = []
    if folder.is_local:
        with os.scandir(folder.path or "/") as entries:
            for entry in entries:
                (others if entry.is_dir() else files).append(entry.name)
    else:
        for info in folder.entries():
            (files if info.is_file else others).append(info.base_name)
    return sorted(files), sorted(n for n in others if n[0] != "." and n not in _NOT_CLASSES)
