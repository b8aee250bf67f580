"""FAISS's indexes around another index. Around a native index they are FAISS's own."""

from typing import Any, ClassVar

import faiss
import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..index import TASHIndex, access
from ..index.migrate import rerank_kind
from .handle import Index, core_of
from .stand_in import UnsupportedError, needs_native


class Wrapper(Index):
    @staticmethod
    def wants_native(*args: Any) -> bool:
        return not any(isinstance(value, TASHIndex) for value in args)

    @classmethod
    def around(cls, inner: TASHIndex, **fields: Any) -> Any:
        """Without the constructor's checks and changes, for an index that is ready."""
        return cls.on(core_of(inner), _inner=inner, **fields)


class IndexIDMap(Wrapper):
    """A TASH index holds any ids itself."""

    def __init__(self, index: TASHIndex) -> None:
        if index.ntotal:
            raise RuntimeError("index must be empty on input; add_with_ids works without an IndexIDMap")
        self._attach(core_of(index), _inner=index)

    def _attach(self, core: TASHIndex, **fields: Any) -> None:
        super()._attach(core, **fields)
        for layer in list(self._layers())[1:]:
            layer._under_id_map = True

    @property
    def index(self) -> TASHIndex:
        return self._inner

    @property
    def id_map(self) -> Any:
        """A copy of the ids."""
        vector = faiss.MaybeOwnedVectorInt64()
        faiss.copy_array_to_vector(self.ids, vector)
        return vector


class IndexIDMap2(IndexIDMap):
    def construct_rev_map(self) -> None:
        """The index keeps its own map from ids up to date."""


class IndexPreTransform(Wrapper):
    def __init__(self, *args: Any) -> None:
        """`([transform, ]index)`."""
        *transforms, index = args
        self._attach(core_of(index), _inner=index)
        for transform in transforms:
            self.prepend_transform(transform)

    def prepend_transform(self, transform: Any) -> None:
        if transform.d_out != self.d:
            raise ValueError(f"the transform gives {transform.d_out} dimensions, but {self.d} are expected")
        self._transforms = (transform, *self._transforms)

    @property
    def index(self) -> TASHIndex:
        return self._inner

    @property
    def chain(self) -> Any:
        """A copy of the list of transforms."""
        if not self._transforms:  # OPQ or PCA is part of the model
            raise AttributeError(needs_native("chain"))
        vector = faiss.VectorTransformVector()
        for transform in self._transforms:
            vector.push_back(transform)
        return vector


class IndexRefine(Wrapper):
    """Gives the base index a rerank store of the refinement index's precision, with any vectors it holds."""

    HINTS: ClassVar = Index.HINTS | {"own_refine_index": False}

    def __init__(self, base_index: TASHIndex, refine_index: Any) -> None:
        if isinstance(refine_index, TASHIndex):
            raise UnsupportedError(needs_native("the refine_index of an IndexRefine"))
        if (refine_index.d, refine_index.ntotal) != (base_index.d, base_index.ntotal):
            raise RuntimeError("base_index and refine_index must have the same d and ntotal")
        vectors = refine_index.reconstruct_n(0, refine_index.ntotal) if refine_index.ntotal else None
        self._refine(base_index, rerank_kind(refine_index), vectors)

    def _refine(self, base: TASHIndex, kind: str, vectors: Array | None) -> None:
        if isinstance(base, Index) and base._chain:  # refinement overrules the transforms
            base._change_layout("a transformed index into a refined one", d=base.d)
            for layer in base._layers():
                layer._transforms = ()
        with access.writing(base) as collection:
            ids = collection.ids.ids_of(collection.ids.live_rows())
            if len(ids) and (vectors is None or ids.min() < 0 or ids.max() >= len(vectors)):
                raise RuntimeError("base_index must be empty, or come with a vector for each id from 0 on")
            x = np.empty((0, base.d), np.float32) if vectors is None else checks.vectors(vectors, base.d)
            access.adopt(base, collection.with_rerank(kind, lambda rows: x[collection.ids.ids_of(rows)]))
        self._attach(core_of(base), _inner=base)

    @property
    def base_index(self) -> TASHIndex:
        return self._inner


class IndexRefineFlat(IndexRefine):
    def __init__(self, base_index: TASHIndex, xb: Any = None) -> None:
        if xb is not None and not isinstance(xb, np.ndarray):
            xb = faiss.rev_swig_ptr(xb, base_index.ntotal * base_index.d).reshape(-1, base_index.d)
        self._refine(base_index, "float32", xb if base_index.ntotal else None)
