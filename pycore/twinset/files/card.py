"""The `configs` of a Hugging Face dataset card, which say which files make up each split."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import TypeAlias

from twinset.errors import ArgumentError, shown
from twinset.files.paths import File

Yaml: TypeAlias = "str | list[Yaml] | dict[str, Yaml]"

_HEADER = re.compile(r"(?s)\s*---[ \t]*\n(.*?\n)---")
_CONFIGS = re.compile(r"(?m)^configs:(.*\n(?:[ \t#-].*\n|\n)*)")
_ENTRY = re.compile(r"([\w-]+) *:(?: +(.*))?")
_TEXT = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*'|[^\s"'\[\]{}&*!|>,#][^,\]]*)"""


@dataclass
class Config:
    name: str
    is_default: bool
    #: The folder that its patterns start from, or "".
    folder: str
    #: The patterns of each split. If there are none, the names of the files show their splits.
    splits: dict[str, list[str]]


def configs_of(folder: File) -> list[Config]:
    card = folder.child("README.md")
    if not card.info().is_file:
        return []
    header = _HEADER.match(card.read_bytes().decode("utf-8-sig", "replace").replace("\r\n", "\n"))
    if not (block := header and _CONFIGS.search(header[1])):
        return []
    lines = [re.sub(r"(^|\s)#[^\"']*$", "", line).rstrip() for line in block[1].splitlines()]
    try:
        entries = _parse([line for line in lines if line.strip()])
        return [_config(entry) for entry in _listed(entries)]
    except ValueError:
        raise card.fault(None, "its `configs` cannot be read. Choose files with a glob.") from None


def chosen_config(folder: File, configs: list[Config], name: str | None) -> Config:
    """The one with this name, or else the default or the only one."""
    found = [each for each in configs if (each.name == name if name else each.is_default)]
    if found or (len(configs) == 1 and not name):
        return (found or configs)[0]
    names = ", ".join(each.name for each in configs) or "none"
    if name:
        raise ArgumentError(f"{folder} has no `config` {shown(name)}. It has {names}.")
    raise ArgumentError(f"{folder} has the configurations {names}. Choose one with `config`.")


def _config(entry: Yaml) -> Config:
    if not isinstance(entry, dict):
        raise ValueError
    splits: dict[str, list[str]] = {}
    for part in _listed(entry.get("data_files", [])):
        named = part if isinstance(part, dict) else {"split": "train", "path": part}
        paths = map(_text, _listed(named.get("path", {})))
        splits.setdefault(_text(named.get("split", {})), []).extend(paths)
    name = _text(entry.get("config_name", "default"))
    is_default = name == "default" or entry.get("default") in ("true", "True")
    return Config(name, is_default, _text(entry.get("data_dir", "")), splits)


def _listed(value: Yaml) -> list[Yaml]:
    return value if isinstance(value, list) else [value]


def _text(value: Yaml) -> str:
    if not isinstance(value, str):
        raise ValueError
    return value


def _parse(lines: list[str]) -> Yaml:
    """The part of YAML that cards use: nested blocks, and texts or lists of them on one line."""
    if not lines:
        return []
    indent = len(lines[0]) - len(lines[0].lstrip())
    if any(line[:indent].strip() for line in lines):
        raise ValueError
    lines = [line[indent:] for line in lines]
    is_list = lines[0].startswith("-")
    if not (is_list or _ENTRY.fullmatch(lines[0])):
        return _inline(" ".join(map(str.strip, lines)))
    starts = [n for n, line in enumerate(lines) if line[0] != " " and (line[0] == "-") == is_list]
    blocks = [lines[a:b] for a, b in zip(starts, [*starts[1:], len(lines)], strict=True)]
    if is_list:
        return [_parse([*filter(str.strip, [f" {first[1:]}"]), *rest]) for first, *rest in blocks]
    entries = {}
    for first, *rest in blocks:
        if not (entry := _ENTRY.fullmatch(first)):
            raise ValueError
        entries[entry[1]] = _inline(" ".join([entry[2], *rest])) if entry[2] else _parse(rest)
    return entries


def _inline(text: str) -> Yaml:
    if re.fullmatch(rf"\[\s*(?:{_TEXT}\s*(?:,\s*|(?=\])))*+\]", text):
        return [_inline(part.strip()) for part in re.findall(_TEXT, text[1:-1])]
    if text[0] in "\"'" and re.fullmatch(_TEXT, text):
        return str(json.loads(text)) if text[0] == '"' else text[1:-1].replace("''", "'")
    if text[0] in "\"'[{&*!|>":
        raise ValueError
    return text
