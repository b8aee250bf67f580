"""LlamaIndex's nodes and filters, as those of `tash_index.documents`."""

import json
from typing import Any

from llama_index.core.constants import DATA_KEY, TYPE_KEY
from llama_index.core.schema import BaseNode, TextNode
from llama_index.core.storage.docstore.utils import json_to_doc
from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from tash_index.collection.json_values import to_json
from tash_index.documents import AllOf, AnyOf, Attribute, Condition, Filter, Not, Record, contains
from tash_index.search.conditions import Operator

# LlamaIndex's own stores let a filter name the node's source document by any of these keys.
_SOURCE_KEYS = ("ref_doc_id", "doc_id", "document_id")
_OPERATORS: dict[FilterOperator, Operator] = {
    FilterOperator.GT: "gt",
    FilterOperator.GTE: "gte",
    FilterOperator.LT: "lt",
    FilterOperator.LTE: "lte",
    FilterOperator.TEXT_MATCH: "text",
    FilterOperator.TEXT_MATCH_INSENSITIVE: "text_any_case",
    FilterOperator.IS_EMPTY: "empty",
}


def to_record(node: BaseNode) -> Record:
    text = node.text if isinstance(node, TextNode) else ""
    rest = node.model_dump_json(exclude={"id_", "text", "metadata", "embedding"}, fallback=to_json)
    return Record(node.node_id, text, node.metadata, node.ref_doc_id, node.get_type(), rest)


def to_node(record: Record) -> BaseNode:
    if not record.extra:  # not written by LlamaIndex
        return TextNode(id_=record.id, text=record.text, metadata=record.metadata)
    fields = json.loads(record.extra) | {"id_": record.id, "metadata": record.metadata}
    if record.text:
        fields["text"] = record.text
    return json_to_doc({TYPE_KEY: record.kind, DATA_KEY: fields})


def to_filter(filters: MetadataFilters | None) -> Filter | None:
    if filters is None or not filters.filters:
        return None
    parts = [
        _on_key(part) if isinstance(part, MetadataFilter) else to_filter(part) or AllOf([])
        for part in filters.filters
    ]
    if filters.condition == FilterCondition.NOT:
        return Not(AnyOf(parts))
    return AnyOf(parts) if filters.condition == FilterCondition.OR else AllOf(parts)


def _on_key(test: MetadataFilter) -> Filter:
    on_metadata = _on_field(test.key, test.operator, test.value)
    if test.key not in _SOURCE_KEYS:
        return on_metadata
    absent = Condition(test.key, "in", [None])
    on_source = _on_field(Attribute.SOURCE, test.operator, test.value)
    return AnyOf([AllOf([Not(absent), on_metadata]), AllOf([absent, on_source])])


def _on_field(field: Any, operator: FilterOperator, value: Any) -> Filter:
    if operator in _OPERATORS:
        return Condition(field, _OPERATORS[operator], value)
    if operator == FilterOperator.CONTAINS:
        return contains(field, value)
    if operator in (FilterOperator.EQ, FilterOperator.NE):
        equal = Condition(field, "in", [value])
        return equal if operator == FilterOperator.EQ else Not(equal)
    values = value if isinstance(value, list) else [value]
    if operator in (FilterOperator.IN, FilterOperator.NIN):
        among = Condition(field, "in", values)
        return among if operator == FilterOperator.IN else Not(among)
    parts = [contains(field, item) for item in values]
    if operator in (FilterOperator.ANY, FilterOperator.ALL):
        return AnyOf(parts) if operator == FilterOperator.ANY else AllOf(parts)
    raise ValueError(f"this store does not know the filter operator {operator!r}")
