"""Hugging Face's conventions: splits, the folders of `save_to_disk`, and class labels."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from twinset.errors import ArgumentError, DataError
from twinset.files.paths import File
from twinset.values.layouts import with_children

_SHARD = re.compile(r"(\w+(?:\.\w+)*)-\d{5}-of-\d{5}")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def saved_files(folder: File, names: Container[str]) -> list[File] | None:
    """The shards of a folder that `save_to_disk` wrote, or None for any other folder."""
    if "state.json" not in names or "dataset_info.json" not in names:
        return None
    state = folder.child("state.json")
    try:
        return [folder.child(e["filename"]) for e in json.loads(state.read_bytes())["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise state.fault(None, "it does not list the files of a dataset.") from None


def in_split(root: File, files: list[File], split: str | None) -> list[File]:
    """The files of one split. If there are several, `split` must choose."""
    _check_one_configuration(root, files)
    by_folder = root.child("dataset_dict.json").info().is_file
    parts = [file.path[len(root.path) + 1 :].split("/") for file in files]
    names = [each[0] if by_folder else _split_of(each, split is not None) for each in parts]
    found = [name for name in dict.fromkeys(names) if name is not None]
    if split is None:
        if len({_SPLITS.get(name, name) for name in found}) > 1:
            raise ArgumentError(
                f"{root} has the splits {', '.join(found)}. Choose one with `split`, or read them "
                "all with a glob."
            )
        return files
    # "validation" also finds dev.csv, but only where no file has the very name.
    wanted = {split} & set(found) or {n for n in found if _SPLITS.get(n) == _SPLITS.get(split, "")}
    if not wanted:
        raise ArgumentError(
            f"{root} has no `split` {split!r}. It has {', '.join(found) or 'none'}."
        )
    if None in names:
        raise ArgumentError(
            f"The name of {files[names.index(None)]} does not show its `split`. Choose files with "
            "a glob."
        )
    return [file for file, name in zip(files, names, strict=True) if name in wanted]


def _split_of(parts: Sequence[str], asked: bool) -> str | None:
    """From a split's folder, the name of a shard, or a word such as `train` in the path."""
    for folder in parts[:-1]:
        if asked and folder.startswith("split="):
            return folder.removeprefix("split=")
        if folder.lower() in _SPLITS:
            return folder.lower()
    if (shard := _SHARD.match(parts[-1])) and shard[1] not in ("data", "part", "shard"):
        return shard[1]
    words = re.findall("[a-z]+", " ".join(p.lower() for p in reversed(parts) if "=" not in p))
    return next((word for word in words if word in _SPLITS), None)


def _check_one_configuration(root: File, files: Sequence[File]) -> None:
    card = root.child("README.md")
    if len({file.path.rpartition("/")[0] for file in files}) > 1 and card.info().is_file:
        text = card.read_bytes().decode(errors="replace").partition("\n---")[0]
        names = dict.fromkeys(re.findall(r"(?m)^[ -]*config_name: *(\S+)", text))
        if len(names) > 1:
            raise ArgumentError(
                f"{root} has the configurations {', '.join(names)}. Open the folder of one."
            )


class ClassLabels:
    """The names of the classes that a file's schema lists, by the path of their field."""

    def __init__(self, schema: pa.Schema) -> None:
        self._names: dict[tuple[str, ...], pa.Array] = {}
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        self._collect(about.get("info", {}).get("features"), ())

    def _collect(self, feature: object, path: tuple[str, ...]) -> None:
        if not isinstance(feature, dict):
            return
        if feature.get("_type") == "ClassLabel" and feature.get("names"):
            self._names[path] = pa.array(map(str, feature["names"]), pa.string())
        elif not isinstance(feature.get("_type"), str):
            for key, part in feature.items():
                self._collect(part, (*path, key))

    def named(self, array: pa.Array, path: tuple[str, ...]) -> pa.Array:
        """Class numbers as codes with levels. -1 marks a row without a label."""
        if self._names and pa.types.is_struct(array.type):
            pairs = zip(array.type, array.flatten(), strict=True)
            return with_children(array, [self.named(c, (*path, f.name)) for f, c in pairs])
        if path not in self._names or not pa.types.is_signed_integer(array.type):
            return array
        codes = (
            pc.if_else(pc.equal(array, -1), None, array) if pc.min(array).as_py() == -1 else array
        )
        try:
            return pa.DictionaryArray.from_arrays(codes, self._names[path])
        except pa.ArrowIndexError:
            raise DataError(f"`{'.'.join(path)}` holds a class that has no name.") from None
