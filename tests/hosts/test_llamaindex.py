# ruff: noqa: E402
import pickle
from datetime import date

import numpy as np
import pytest
from frozen.make_documents import FOLDER
from hosts import require

require("llama_index.core")

import fsspec
from llama_index.core import (
    Document,
    MockEmbedding,
    QueryBundle,
    StorageContext,
    VectorStoreIndex,
    load_index_from_storage,
)
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.schema import (
    ImageNode,
    IndexNode,
    MediaResource,
    Node,
    NodeRelationship,
    RelatedNodeInfo,
    TextNode,
)
from llama_index.core.vector_stores import (
    MetadataFilter,
    MetadataFilters,
    SimpleVectorStore,
    VectorStoreQuery,
)
from llama_index.vector_stores.tash import TASHVectorStore

from tash_index import FileChangedError, build, write_index

X = np.random.default_rng(0).normal(size=(4500, 8)).tolist()
MODEL = MockEmbedding(8)


def nodes(count):
    def metadata(n):
        tags = ["a", "b", "c"][n % 3 : n % 5]
        return {"n": n} | ({"name": f"Name {n % 12}", "tags": tags} if n % 7 else {})

    source = NodeRelationship.SOURCE
    return [
        TextNode(
            id_=str(n),
            text=f"text {n}",
            embedding=X[n],
            metadata=metadata(n),
            relationships={source: RelatedNodeInfo(node_id=f"doc {n % 4}")},
        )
        for n in range(count)
    ]


def filled(count, kind=TASHVectorStore, **options):
    store = kind(**options)
    store.add(nodes(count))
    return store


def index_of(items, **options):
    context = StorageContext.from_defaults(vector_store=TASHVectorStore())
    return VectorStoreIndex(items, storage_context=context, embed_model=MODEL, **options)


def retrieve(index, n, **options):
    return index.as_retriever(**options).retrieve(QueryBundle("", embedding=X[n]))


def where(*tests, condition="and"):
    parts = [MetadataFilter(key=key, operator=operator, value=value) for key, operator, value in tests]
    return MetadataFilters(filters=parts, condition=condition)


@pytest.mark.parametrize(
    "filters",
    [
        None,
        *(where(("n", operator, 20)) for operator in ("==", "!=", "<", "<=", ">", ">=")),
        *(where(("name", operator, ["Name 1", "Name 2"])) for operator in ("in", "nin")),
        *(where(("tags", operator, ["a", "c"])) for operator in ("any", "all")),
        where(("tags", "contains", "b")),
        where(("tags", "is_empty", None)),
        where(("name", "text_match", "me 1")),
        where(("name", "text_match_insensitive", "NAME 1")),
        where(("ref_doc_id", "==", "doc 1")),
        *(where(("n", "<", 9), ("name", "!=", "Name 3"), condition=how) for how in ("and", "or", "not")),
    ],
)
def test_queries_agree_with_the_reference_store(filters):
    query = VectorStoreQuery(X[99], 60, filters=filters)
    ours, theirs = filled(60).query(query), filled(60, SimpleVectorStore).query(query)
    assert ours.ids == theirs.ids != []
    assert ours.similarities == pytest.approx(theirs.similarities, abs=1e-5)


def test_nested_filters_and_id_restrictions():
    store = filled(20)
    nested = MetadataFilters(filters=[where(("n", "<", 2)), where(("n", ">", 17))], condition="or")
    assert [node.node_id for node in store.get_nodes(filters=nested)] == ["0", "1", "18", "19"]
    assert sorted(store.query(VectorStoreQuery(X[0], 9, doc_ids=["doc 1"], filters=nested)).ids) == ["1"]
    assert store.query(VectorStoreQuery(X[0], 9, node_ids=["5", "unknown"])).ids == ["5"]
    assert store.query(VectorStoreQuery(X[0], 9, node_ids=["unknown"])).ids == []


def test_mmr_passes_over_a_near_copy():
    index = index_of([*nodes(30), TextNode(id_="copy", text="copy", embedding=[v + 0.01 for v in X[0]])])

    def ids(weight):
        options = {"vector_store_query_mode": "mmr", "vector_store_kwargs": {"mmr_threshold": weight}}
        return [hit.node_id for hit in retrieve(index, 0, similarity_top_k=2, **options)]

    assert ids(1) == ["0", "copy"]
    assert ids(0.3)[0] == "0" and "copy" not in ids(0.3)


def test_l2_similarities_fall_with_distance():
    scores = filled(9, metric="l2").query(VectorStoreQuery(X[0], 9)).similarities
    assert scores[0] == 1 and scores == sorted(scores, reverse=True) and scores[-1] > 0


def test_deletes_in_a_trained_index_never_give_a_wrong_node(tmp_path):
    index = index_of(nodes(4500))
    index.delete_ref_doc("doc 0")
    index.delete_nodes([str(n) for n in range(1, 4500, 4)])
    index.vector_store.delete_nodes(filters=where(("n", "<", 500)))
    index.insert_nodes([TextNode(id_="4498", text="text 4498", embedding=X[0])])
    index.storage_context.persist(tmp_path)
    store = TASHVectorStore.from_persist_dir(tmp_path)
    context = StorageContext.from_defaults(vector_store=store, persist_dir=tmp_path)
    for copy in (index, load_index_from_storage(context, embed_model=MODEL)):
        assert retrieve(copy, 0)[0].node_id == "4498"
        for n in range(1, 4400, 53):
            hits = retrieve(copy, n, similarity_top_k=5)
            assert len(hits) == 5 and (hits[0].node_id == str(n)) == (n % 4 > 1 and n >= 500)
            assert all(hit.text == f"text {hit.node_id}" and int(hit.node_id) % 4 > 1 for hit in hits)


def test_documents_are_split_inserted_and_updated_one_at_a_time():
    splitter = TokenTextSplitter(chunk_size=60, chunk_overlap=0, tokenizer=str.split)
    index = index_of([], transformations=[splitter])
    assert retrieve(index, 0) == []
    index.insert(Document(id_="a", text="old " * 100, metadata={"page": np.int64(3), "on": date(2024, 1, 2)}))
    assert [hit.metadata for hit in retrieve(index, 0)] == [{"page": 3, "on": date(2024, 1, 2)}] * 2
    index.update_ref_doc(Document(id_="a", text="new"))
    assert [hit.text for hit in retrieve(index, 0)] == ["new"]


def test_every_kind_of_node_comes_back_whole():
    kinds = [
        *nodes(2),
        TextNode(text="odd \ud800", embedding=X[2], start_char_idx=4, excluded_llm_metadata_keys=["n"]),
        IndexNode(text="index", index_id="other", embedding=X[3]),
        ImageNode(text="image", image_path="a.png", embedding=X[4]),
        Node(text_resource=MediaResource(text="node"), embedding=X[5]),
        Document(text="document", embedding=X[6]),
    ]
    store = TASHVectorStore()
    store.add(kinds)
    assert store.get("1") == pytest.approx(X[1])
    for node, back in zip(kinds, store.get_nodes(), strict=True):
        assert type(back) is type(node)
        assert back.model_dump() == node.model_dump() | {"embedding": None}


def test_an_index_node_does_not_hide_the_text_nodes():
    index = index_of([*nodes(5), IndexNode(text="index", index_id="other", embedding=X[9])])
    assert len(retrieve(index, 0, similarity_top_k=9)) == 6


def test_other_file_systems_and_pickle():
    store, memory = filled(5), fsspec.filesystem("memory")
    for _ in range(2):
        store.persist("/folder/default__vector_store.json", memory)
    assert len(memory.ls("/folder")) == 1
    for copy in (TASHVectorStore.from_persist_dir("/folder", memory), pickle.loads(pickle.dumps(store))):
        assert copy.get_nodes() == store.get_nodes()
    filled(6).persist("/folder/default__vector_store.json", memory)
    with pytest.raises(FileChangedError):
        store.persist("/folder/default__vector_store.json", memory)


def test_mistakes_are_refused_and_lose_nothing():
    store = filled(5)
    for mistake in (
        lambda: store.delete_nodes(),
        lambda: store.delete(None),
        lambda: store.add([TextNode(id_="1", text="no embedding")]),
        lambda: store.query(VectorStoreQuery(X[0], mode="hybrid")),
    ):
        with pytest.raises((TypeError, ValueError)):
            mistake()
    store.delete_nodes([])
    assert [node.text for node in store.get_nodes()] == [node.text for node in nodes(5)]
    store.clear()
    assert store.get_nodes() == []


def test_text_nodes_outlive_any_change_of_image_and_index_nodes(tmp_path):
    def link(name):
        return IndexNode(id_=name, text=name, index_id="other", embedding=X[9])

    def found(retriever):
        return {hit.node_id for hit in retriever.retrieve(QueryBundle("", embedding=X[0]))}

    index = index_of([*nodes(2), link("a"), link("b")])
    earlier = index.as_retriever(similarity_top_k=9)
    index.insert_nodes([link("c")])
    index.delete_nodes(["a"])
    index.storage_context.persist(tmp_path)
    context = StorageContext.from_defaults(
        vector_store=TASHVectorStore.from_persist_dir(tmp_path), persist_dir=tmp_path
    )
    loaded = load_index_from_storage(context, embed_model=MODEL)
    assert found(earlier) == found(loaded.as_retriever(similarity_top_k=9)) == {"0", "1", "b", "c"}
    assert found(index.as_retriever(vector_store_kwargs={"node_ids": ["b"]})) == {"b"}


def test_refreshing_after_a_reload_makes_no_duplicates(tmp_path):
    splitter = TokenTextSplitter(chunk_size=60, chunk_overlap=0, tokenizer=str.split)
    texts = {"same": " ".join(map(str, range(150))), "changed": "old " * 100, "untouched": "stays"}
    index = index_of([], transformations=[splitter], insert_batch_size=1)
    index.refresh_ref_docs([Document(id_=name, text=text) for name, text in texts.items()])
    expected = [node.text for node in index.vector_store.get_nodes() if node.ref_doc_id != "changed"]
    index.storage_context.persist(tmp_path)
    store = TASHVectorStore.from_persist_dir(tmp_path)
    index = VectorStoreIndex.from_vector_store(store, MODEL, transformations=[splitter], insert_batch_size=1)
    index.refresh_ref_docs([Document(id_="same", text=texts["same"]), Document(id_="changed", text="new")])
    assert sorted(node.text for node in store.get_nodes()) == sorted([*expected, "new"]) and len(expected) > 3


def test_a_built_index_and_a_released_pickle(tmp_path):
    columns = {"text": [f"text {n}" for n in range(20)], "n": range(20)}
    write_index(build(X[:20], columns=columns), tmp_path / "index.arrow")
    store = TASHVectorStore.from_persist_path(tmp_path / "index.arrow", mmap=True)
    hit = retrieve(VectorStoreIndex.from_vector_store(store, MODEL), 3, filters=where(("n", "<", 9)))[0]
    assert (hit.node_id, hit.text, hit.metadata) == ("3", "text 3", {"n": 3})
    text, link = pickle.loads((FOLDER / "llamaindex.pickle").read_bytes()).get_nodes()
    assert (text.text, text.metadata, link.index_id) == ("one", {"n": 1}, "other")
