"""Documents and their metadata beside an index: all that the LangChain and LlamaIndex stores share."""

from .filters import AllOf, AnyOf, Attribute, Condition, Filter, Not, contains, parse_filter
from .store import DocumentStore, Hit
from .table import Record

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
