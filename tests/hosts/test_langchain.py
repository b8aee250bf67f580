# ruff: noqa: E402
import pickle

import numpy as np
import pytest
from frozen.make_documents import FOLDER
from hosts import require

require("langchain_tests")

from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tash import TASHVectorStore
from langchain_tests.integration_tests import VectorStoreIntegrationTests

MODEL = DeterministicFakeEmbedding(size=16)


@pytest.mark.asyncio
@pytest.mark.filterwarnings("ignore:.*is not an async function")  # the suite has both kinds
class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self):
        return TASHVectorStore(self.get_embeddings())


def documents(count):
    return [Document(f"text {n}", id=str(n), metadata={"n": n, "odd": n % 2 == 1}) for n in range(count)]


@pytest.fixture
def store():
    return TASHVectorStore.from_documents(documents(60), MODEL)


def test_scores_filters_and_mmr_agree_with_the_reference_store(store):
    reference = InMemoryVectorStore.from_documents(documents(60), MODEL)
    for query in ("one", "other", "more"):
        ours = store.similarity_search_with_score(query, 7, filter={"odd": True, "n": {"$gte": 20}})
        theirs = reference.similarity_search_with_score(
            query, 7, filter=lambda found: found.metadata["odd"] and found.metadata["n"] >= 20
        )
        assert [found for found, _ in ours] == [found for found, _ in theirs]
        assert [score for _, score in ours] == pytest.approx([score for _, score in theirs], abs=1e-5)
        for weight in (0.1, 0.5, 1):
            options = {"search_type": "mmr", "search_kwargs": {"k": 6, "fetch_k": 15, "lambda_mult": weight}}
            assert store.as_retriever(**options).invoke(query) == reference.as_retriever(**options).invoke(
                query
            )


@pytest.mark.parametrize("metric", ["cosine", "ip", "l2"])
def test_relevance_runs_from_one_down_to_zero(metric):
    store = TASHVectorStore.from_documents(documents(30), MODEL, metric=metric)
    scores = [score for _, score in store.similarity_search_with_relevance_scores("text 4", 30)]
    assert scores == sorted(scores, reverse=True) and scores[0] == pytest.approx(1) and 0 <= scores[-1] < 0.1
    scored = store.similarity_search_with_score("text 4", 30)
    assert store.similarity_search_with_score("text 4", 30, score_threshold=scored[2][1]) == scored[:3]


def test_a_threshold_retriever(store):
    retriever = store.as_retriever(
        search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.99}
    )
    assert [found.id for found in retriever.invoke("text 9")] == ["9"]


def test_deletes_in_a_trained_index_never_give_a_wrong_document(tmp_path):
    x, ids = np.random.default_rng(0).normal(size=(5000, 16)), [str(n) for n in range(5000)]
    store = TASHVectorStore.from_embeddings(
        zip(ids, x, strict=True), MODEL, [{"n": n} for n in range(5000)], ids
    )
    store.delete(ids[::2])
    store.delete(filter={"n": {"$lt": 1000}})
    store.save_local(tmp_path / "new")
    for copy in (store, TASHVectorStore.load_local(tmp_path / "new", MODEL)):
        for n in range(0, 5000, 37):
            hits = copy.similarity_search_by_vector(x[n].tolist(), 5)
            assert len(hits) == 5 and (hits[0].id == str(n)) == (n % 2 == 1 and n >= 1000)
            assert all(hit.id == hit.page_content and int(hit.id) % 2 and int(hit.id) > 1000 for hit in hits)


def test_the_indexing_api_keeps_the_store_in_step():
    store, manager = TASHVectorStore(MODEL), InMemoryRecordManager("test")
    index(documents(5), manager, store, cleanup="full", key_encoder="sha256")
    index(documents(5)[3:], manager, store, cleanup="full", key_encoder="sha256")
    assert sorted(found.metadata["n"] for found in store.similarity_search("text", 9)) == [3, 4]


def test_mistakes_are_refused_and_lose_nothing(store):
    for mistake in (
        lambda: store.delete(),
        lambda: store.delete(filter={}),
        lambda: store.delete(filter={"$and": []}),
        lambda: store.delete(filter={"n": {}}),
        lambda: store.delete("12"),
        lambda: store.add_texts("text"),
        lambda: store.add_texts(["a", "b"], ids=["1"]),
        lambda: store.similarity_search("text", filters={"n": 1}),
    ):
        with pytest.raises((TypeError, ValueError)):
            mistake()
    assert store.get_by_ids(range(99)) == documents(60)


@pytest.mark.parametrize("search_type", ["similarity", "mmr", "similarity_score_threshold"])
def test_options_of_other_search_types_are_accepted(store, search_type):
    options = {"k": 1, "fetch_k": 9, "lambda_mult": 0.5, "score_threshold": 0.1}
    assert store.as_retriever(search_type=search_type, search_kwargs=options).invoke("text 3")[0].id == "3"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("strategy", ["EUCLIDEAN_DISTANCE", "MAX_INNER_PRODUCT"])
def test_the_faiss_stores_options_give_its_scores(strategy, tmp_path):
    strategy = require("langchain_community.vectorstores.utils").DistanceStrategy(strategy)
    options = {
        "distance_strategy": strategy,
        "normalize_L2": True,
        "relevance_score_fn": lambda score: score / 9,
    }
    theirs = require("langchain_community.vectorstores").FAISS.from_documents(documents(20), MODEL, **options)
    ours = TASHVectorStore.from_documents(documents(10), MODEL, **options)
    ours.merge_from(TASHVectorStore.from_documents(documents(20)[10:], MODEL))
    ours.save_local(tmp_path)
    expected = theirs.similarity_search_with_relevance_scores("query", 5)
    for copy in (
        TASHVectorStore.load_local(tmp_path / "index.arrow", MODEL, mmap=True, **options),
        TASHVectorStore.deserialize_from_bytes(ours.serialize_to_bytes(), MODEL, **options),
    ):
        found = copy.similarity_search_with_relevance_scores("query", 5)
        assert found == [(document, pytest.approx(score, abs=1e-5)) for document, score in expected]
    with pytest.raises(ValueError, match="saved with the metric"):
        TASHVectorStore.load_local(tmp_path, MODEL, distance_strategy="COSINE")


def test_a_released_pickle():
    store = pickle.loads((FOLDER / "langchain.pickle").read_bytes())
    ((found, score),) = store.similarity_search_with_relevance_scores("two", filter={"n": 2})
    assert found == Document("two", id="b", metadata={"n": 2}) and score == pytest.approx(1)
