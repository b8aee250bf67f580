"""Checks, made before any long work, that an output can be written and destroys nothing."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from ..index import access
from ..storage import BadFileError
from ..storage.sharing import locked
from .locations import Location
from .reader import is_index


def check_output(output: Location, inputs: Iterable[Location], *, holds_index: bool) -> None:
    """An index replaces only an index, and nothing else ever does."""
    if any(output.is_same_file(location) for location in inputs):
        raise ValueError(f"{output} is an input, and inputs are never overwritten: choose another output")
    if output.is_folder:
        raise IsADirectoryError(f"cannot write {output}: it is a folder")
    if output.is_local:
        folder = Path(output.path).parent
        if not folder.is_dir():
            raise FileNotFoundError(f"cannot write {output}: there is no folder {folder}")
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"cannot write {output}: the folder {folder} is read-only")
    if output.is_file and output.size and is_index(output) != holds_index:
        kind = "not an index" if holds_index else "an index"
        raise FileExistsError(f"{output} exists and is {kind}: delete it, or choose another output")


def check_no_labels(output: Location) -> None:
    """Labels cost people's time, and no build can make them again."""
    if not output.is_file:
        return
    with suppress(BadFileError), access.reading(output.read_index()) as collection:
        if count := collection.supervision.label_count:
            raise FileExistsError(
                f"{output} holds {count:,} labelled pairs, which a new index would erase: keep them with "
                "tash update --sync, choose another output, or pass --discard-labels"
            )


def turn_to_write(output: Location) -> AbstractContextManager[None]:
    """Waits for other programs that change this index. Only a local file can be locked."""
    return locked(output.path) if output.is_local else nullcontext()
