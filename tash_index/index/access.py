"""How the outer packages (the command, batch jobs, the switch, the learner) reach an index's collection."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..base.arrays import Array
from ..collection.collection import Collection
from ..operations.updating import Update
from ..search.parameters import SearchParameters
from .changes import Changes
from .queries import Queries


@contextmanager
def reading(index: Changes) -> Iterator[Collection]:
    """The collection, which does not change during the block. Do not change the index inside it."""
    with index._lock.reading():
        yield index._collection


def nearest(
    index: Queries, collection: Collection, x: Array, k: int, params: SearchParameters | None, filter: Any
) -> tuple[Array, Array]:
    """As `search`, inside `reading`, but with that collection's rows in place of ids."""
    settings, filter = index._settings_and_filter(params, filter)
    return index._nearest(collection, settings, x, k, filter)


@contextmanager
def writing(index: Changes) -> Iterator[Collection]:
    """The collection, with other writers kept out. Searches go on, so change only what they do not read."""
    with index._writing() as collection:
        yield collection


def apply(index: Changes, update: Update) -> None:
    """Make an update that was prepared in the same `writing` block. Searches see all of it or none."""
    index._update(update)


def adopt(index: Changes, collection: Collection) -> None:
    """Make `collection` the index's own. Searches that are under way finish on the old one."""
    with index._writing():
        index._swap(collection)


def settings(index: Changes) -> SearchParameters:
    """What the user has set. The public attributes fill in the rest with typical values."""
    return index._settings
