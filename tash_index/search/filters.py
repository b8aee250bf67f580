"""From a user's filter to the rows that it allows, with a cache of recent filters."""

from typing import Any

from ..collection.collection import Collection
from .selection import Selection
from .selectors import cache_key, selected_rows

_CACHED_FILTERS = 4


def select(collection: Collection, filter: Any) -> Selection:
    """Call it under the read lock."""
    key = cache_key(filter)
    if (known := collection.filters.get(key)) is not None:
        return known
    selection = Selection(selected_rows(filter, collection.ids))
    if key is not None:
        if len(collection.filters) >= _CACHED_FILTERS:
            collection.filters.clear()
        collection.filters[key] = selection
    return selection
