import faiss
import pytest

from tash_index import TASHIndex
from tash_index.index.factory import index_factory


@pytest.mark.parametrize(
    ("description", "options"),
    [
        ("TASH256", {"nbits": 256}),
        ("TASH", {}),
        ("TASH64,MIH4", {"nbits": 64, "nhash": 4}),
        ("TASH64,MIH4,RFlat", {"nbits": 64, "nhash": 4, "rerank": "float32"}),
        ("IVF1024,TASH256,Refine(SQ8)", {"nbits": 256, "nlist": 1024, "rerank": "sq8"}),
        (" ivf2k, tash64, refine(sqfp16) ", {"nbits": 64, "nlist": 2048, "rerank": "fp16"}),
        ("IDMap,IVFauto,TASH64,Refine(Flat)", {"nbits": 64, "nlist": "auto", "rerank": "float32"}),
        ("OPQ8_16,IVF64_HNSW32,PQ8x4fsr_64", {"nbits": 32, "nlist": 64}),
        ("PCAR16,IVF64(PQ4x4fs,RFlat),PQ4np,Refine(SQ6)", {"nbits": 32, "nlist": 64, "rerank": "sq8"}),
        ("PQ5x4", {"nbits": 24, "nlist": 1}),
    ],
)
def test_descriptions(description, options):
    index = index_factory(32, description, faiss.METRIC_INNER_PRODUCT)
    assert repr(index) == repr(TASHIndex(32, metric="ip", **options))


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ("", "cannot read"),
        ("HNSW32", "cannot read"),
        ("TASH64,RFlat,RFlat", "cannot read"),
        ("TASH64,Refine(nonsense)", "cannot read"),
        ("TASH60", "multiple of 8"),
        ("IVF0,TASH64", "nlist"),
        ("IVF8,TASH64,MIH4", "not both"),
        ("L2norm,TASH64", "changes distances"),
    ],
)
def test_bad_descriptions(description, cause):
    with pytest.raises(ValueError, match=cause):
        index_factory(32, description)
