"""Hugging Face's conventions: splits, and the folders of `save_to_disk`."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Sequence

from twinset.errors import ArgumentError, shown
from twinset.files.paths import File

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
    wanted = wanted_splits(root, found, split)
    if split is None:
        return files
    if None in names:
        raise ArgumentError(
            f"The name of {files[names.index(None)]} does not show its `split`. Choose files with "
            "a glob."
        )
    return [file for file, name in zip(files, names, strict=True) if name in wanted]


def wanted_splits(root: File, found: list[str], split: str | None) -> list[str]:
    if split is None:
        if len({_SPLITS.get(name, name) for name in found}) > 1:
            raise ArgumentError(
                f"{root} has the splits {', '.join(found)}. Choose one with `split`, or read them "
                "all with a glob."
            )
        return found
    # "validation" also finds dev.csv, but only where no file has the very name.
    alike = [name for name in found if _SPLITS.get(name) == _SPLITS.get(split, "")]
    if not (wanted := [split] if split in found else alike):
        raise ArgumentError(
            f"{root} has no `split` {shown(split)}. It has {', '.join(found) or 'none'}."
        )
    return wanted


def is_split(name: str) -> bool:
    return name.lower() in _SPLITS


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
