"""An index as a store of documents: all that the LangChain and LlamaIndex stores share."""

from ..search.conditions import AllOf, AnyOf, Condition, Filter, Not, contains, parse_filter
from .filters import Attribute
from .records import Record
from .store import DocumentStore, Hit

__all__ = [
    "AllOf",
    "AnyOf",
    "Attribute",
    "Condition",
    "DocumentStore",
    "Filter",
    "Hit",
    "Not",
    "Record",
    "contains",
    "parse_filter",
]
