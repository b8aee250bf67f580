"""Which saved nodes a document replaces when it is inserted again.

An index made by `VectorStoreIndex.from_vector_store` has forgotten its documents, so `refresh_ref_docs`
inserts every one as new, under new node ids. Only the store can tell that it holds them already.
"""

from collections import defaultdict
from collections.abc import Sequence

from llama_index.core.schema import BaseNode

from tash_index.documents import Attribute, Condition, DocumentStore

from .translate import to_node


class Refresher:
    """For a store that was just loaded. Nodes that are added from then on are never outdated by it."""

    def __init__(self, store: DocumentStore) -> None:
        self._store = store
        self._added: set[str] = set()

    def outdated_by(self, nodes: Sequence[BaseNode]) -> list[str]:
        """The saved nodes from another version of these nodes' documents, and the saved copies of them."""
        self._added.update(node.node_id for node in nodes)
        versions = defaultdict(set)
        for node in nodes:
            if node.source_node is not None and node.source_node.hash:
                versions[node.source_node.node_id].add(node.source_node.hash)
        if not versions:
            return []
        contents = {(node.ref_doc_id, node.hash) for node in nodes}
        saved = set(self._store.ids(where=Condition(Attribute.SOURCE, "in", list(versions)))) - self._added
        return [
            old.node_id
            for old in map(to_node, self._store.get(saved))
            if old.source_node is not None
            and old.source_node.hash
            and (
                old.source_node.hash not in versions[old.source_node.node_id]
                or (old.ref_doc_id, old.hash) in contents
            )
        ]
