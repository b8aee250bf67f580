"""The files that users mean by a folder or a glob, and a word about each that is left out."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from pyarrow import fs

from ..storage.format import MAGIC, MARK, TRAILER
from .formats import FORMATS
from .formats.base import InputError, listed, naming
from .locations import Location, Place

SHARDS_ENDING = ".shards"

Inputs = Place | Iterable[Place]

# Files of these kinds often lie beside the vectors, with other content. Only the lowest rank present is read.
_RANKS = {".jsonl": 1, ".ndjson": 1, ".safetensors": 1, ".vec": 1, ".txt": 2, ".json": 2}
_PAPERWORK = re.compile(
    r"(readme|licen[cs]e|notice)(\.\w+)?|.*\.(md|crc|lock)|state\.json|dataset_(info|dict)\.json",
    re.IGNORECASE,
)
_HUGGING_FACE_CACHE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


class Found(NamedTuple):
    files: list[Location]
    notes: list[str]  # of the files that were left out


def is_index(location: Location) -> bool:
    """Whether the file ends as ours do. Reading it tells whether it is whole."""
    with location.open() as file:
        file.seek(max(file.size() - TRAILER.size, 0))
        tail = file.read()
    return bool(tail.startswith(MARK) and tail.endswith(MAGIC))


def find_files(inputs: Inputs, filesystem: fs.FileSystem | None = None) -> list[Location]:
    return find(inputs, filesystem).files


def find(inputs: Inputs, filesystem: fs.FileSystem | None = None) -> Found:
    """The inputs in the order given, each folder and glob in natural order, and each file once."""
    files: dict[Location, None] = {}
    left_out: dict[Location, str] = {}
    for given in inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]:
        location = Location.of(given, filesystem)
        matches = location.matches()
        if not matches:
            raise FileNotFoundError(f"there is no file or folder {location}")
        is_named = matches == [location] and location.is_file
        reasons = {location: ""} if is_named else _reasons(location, matches)
        if all(reasons.values()):
            raise InputError(f"{location} holds no file whose name ends in one of {' '.join(FORMATS)}")
        files |= {file: None for file, reason in reasons.items() if not reason}
        left_out |= {file: reason for file, reason in reasons.items() if reason}
    groups: dict[str, list[str]] = {}
    for file, reason in left_out.items():
        if file not in files:
            groups.setdefault(reason, []).append(str(file))
    return Found(list(files), [f"left out, {reason}: {listed(names, 3)}" for reason, names in groups.items()])


def _reasons(pattern: Location, matches: list[Location]) -> dict[Location, str]:
    """For each file that may hold vectors, why it is not read, or "" if it is."""
    reasons = {}
    for match in matches:
        is_folder = match.is_folder
        files = match.files() if is_folder else [match]
        _refuse_delta_table(match, files)
        depth = (match if is_folder else pattern.fixed_part).path.rstrip("/").count("/") + 1
        stale = _hugging_face_leftovers(files)
        for file in files:
            parts = file.path.split("/")[depth:]
            is_hidden = any(part.startswith((".", "_")) and "=" not in part for part in parts)
            is_readable = file.inner_suffix in FORMATS
            is_ours = any(part.endswith(SHARDS_ENDING) for part in parts) or (is_readable and is_index(file))
            if is_ours or _PAPERWORK.fullmatch(file.base_name) or (is_hidden and not is_readable):
                continue
            if is_hidden:
                reasons[file] = "as hidden by a leading . or _"
            elif file in stale:
                reasons[file] = "as not part of the saved Hugging Face dataset"
            else:
                reasons[file] = "" if is_readable else "as not in a format of vectors"

    read = [file for file, reason in reasons.items() if not reason]
    paths = {file.path for file in read}
    best = min(map(_rank, read), default=0)
    for file in read:
        if _rank(file) > best:
            reasons[file] = "as lying beside vectors in another format (name them to read them)"
        elif file.compression and file.path.rpartition(".")[0] in paths:
            reasons[file] = "as also there unpacked"
    return reasons


def _rank(file: Location) -> int:
    return 1 if _HUGGING_FACE_CACHE.fullmatch(file.base_name) else _RANKS.get(file.inner_suffix, 0)


def _hugging_face_leftovers(files: list[Location]) -> set[Location]:
    """`save_to_disk` lists a dataset's files in state.json. `map` and earlier saves leave others there."""
    leftovers = set()
    for state in (file for file in files if file.base_name == "state.json"):
        with naming(state), state.open() as opened:
            content = json.loads(opened.read())
            if isinstance(content, dict) and "_data_files" in content:
                folder = state.path.removesuffix(state.base_name)
                names = {entry.get("filename") for entry in content["_data_files"]}
                beside = [file for file in files if file.path == folder + file.base_name]
                leftovers |= {
                    file for file in beside if file.suffix == ".arrow" and file.base_name not in names
                }
    return leftovers


def _refuse_delta_table(folder: Location, files: list[Location]) -> None:
    """A Delta Lake table keeps the files of its earlier versions."""
    for log in (file for file in files if re.search(r"/_delta_log/\d+\.json$", file.path)):
        with log.open() as opened:
            if b'{"remove":' in opened.read():
                raise InputError(
                    f"{folder} holds a Delta table with files of earlier versions: "
                    "pass the current ones, which DeltaTable(path).file_uris() lists"
                )
