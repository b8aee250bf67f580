"""The private parts of FAISS's Python layer that the package reads. A FAISS that changes them fails here."""

import faiss
import pytest

from tash_index.faiss import ivf
from tash_index.search.faiss_parameters import Given, given_by


def nested(selector):
    inner = faiss.SearchParametersIVF(nprobe=3, sel=selector)
    return faiss.IndexRefineSearchParameters(k_factor=5, base_index_params=inner)


def test_parameters_keep_the_objects_assigned_to_them():
    selector = faiss.IDSelectorRange(2, 4)
    assert given_by(nested(selector)) == Given(3, 5, selector)


def test_parameters_that_lose_those_objects_are_never_misread():
    params = nested(faiss.IDSelectorRange(2, 4))
    inner = vars(params).pop("_sp_field_refs")["base_index_params"]
    with pytest.raises(RuntimeError, match="base_index_params"):
        given_by(params)
    selector = vars(inner).pop("_sp_field_refs")["sel"]
    assert [given_by(inner).sel.is_member(id) for id in range(5)] == list(map(selector.is_member, range(5)))


def test_combined_selectors_keep_their_operands():
    left, right = faiss.IDSelectorRange(0, 1), faiss.IDSelectorAll()
    assert faiss.IDSelectorNot(left).referenced_objects == [left]
    for combined in (faiss.IDSelectorAnd, faiss.IDSelectorOr, faiss.IDSelectorXOr):
        assert combined(left, right).referenced_objects == [(left, right)]


def test_the_statistics_lie_where_the_switch_counts():
    stats = faiss.cvar.indexIVF_stats
    stats.nq, stats.nlist, stats.ndis = 5, 6, 7
    assert [ivf._STATS[field] for field in (ivf._NQ, ivf._NLIST, ivf._NDIS)] == [5, 6, 7]
