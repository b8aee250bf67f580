"""FAISS's indexes around another index. Around a native index they are FAISS's own."""

import warnings
from functools import cached_property
from typing import Any, ClassVar

import faiss
import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..index import TASHIndex, access
from ..index.faiss_contents import rerank_kind
from ..storage import Tree
from .handle import OURS
from .index import Index
from .plain import switched
from .stand_in import UnsupportedError, needs_native
from .transforms import transforms_from


class Wrapper(Index):
    @staticmethod
    def _wants_native(*args: Any) -> bool:
        return not any(isinstance(value, OURS) for value in args)

    @classmethod
    def around(cls, inner: Index, **fields: Any) -> Any:
        return cls.on(inner._core, _inner=inner, **fields)

    def _wrap(self, index: Any) -> None:
        if not isinstance(index, OURS):
            raise TypeError(f"{type(self).__name__} wraps a TASH index, not a {type(index).__name__}")
        inner = switched(index)
        self._attach(inner._core, _inner=inner)


class IndexIDMap(Wrapper):
    """A TASH index holds any ids itself."""

    def __init__(self, index: Any) -> None:
        if index.ntotal:
            raise RuntimeError("index must be empty on input; add_with_ids works without an IndexIDMap")
        self._wrap(index)

    def _attach(self, core: TASHIndex, **fields: Any) -> None:
        super()._attach(core, **fields)
        for layer in list(self._layers())[1:]:
            layer._under_id_map = True

    @property
    def index(self) -> Index:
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
        self._wrap(index)
        for transform in transforms:
            self.prepend_transform(transform)

    def prepend_transform(self, transform: Any) -> None:
        if transform.d_out != self.d:
            raise ValueError(f"the transform gives {transform.d_out} dimensions, but {self.d} are expected")
        self._transforms = (transform, *self._transforms)

    def _restore(self, description: Tree) -> None:
        super()._restore(description)
        for transform in reversed(transforms_from(description["transforms"])):
            self.prepend_transform(transform)

    @property
    def index(self) -> Index:
        return self._inner

    @cached_property
    def _identity(self) -> Any:
        """What is left of a factory string's OPQ or PCA, which is part of the model."""
        transform = faiss.OPQMatrix(self.d)
        faiss.copy_array_to_vector(np.eye(self.d, dtype=np.float32).ravel(), transform.A)
        transform.is_trained = True
        transform.set_is_orthonormal()
        return transform

    @property
    def chain(self) -> Any:
        """A copy of the list of transforms."""
        vector = faiss.VectorTransformVector()
        for transform in self._transforms or [self._identity]:
            vector.push_back(transform)
        return vector


class IndexRefine(Wrapper):
    """Gives the base index a rerank store of the refinement index's precision, with any vectors it holds."""

    HINTS: ClassVar = Index.HINTS | {"own_refine_index": False}

    def __init__(self, base_index: Any, refine_index: Any) -> None:
        if isinstance(refine_index, OURS):
            raise UnsupportedError(needs_native("the refine_index of an IndexRefine"))
        if (refine_index.d, refine_index.ntotal) != (base_index.d, base_index.ntotal):
            raise RuntimeError("base_index and refine_index must have the same d and ntotal")
        vectors = refine_index.reconstruct_n(0, refine_index.ntotal) if refine_index.ntotal else None
        self._refine(base_index, rerank_kind(refine_index), vectors)
        if vectors is None:
            warnings.warn("refine_index will stay empty: this index keeps the vectors itself", stacklevel=2)

    def _refine(self, base_index: Any, kind: str, vectors: Array | None) -> None:
        self._wrap(base_index)
        base = self._inner
        if base._chain:  # refinement overrules the transforms
            base._change_layout("a transformed index into a refined one", d=base.d)
            for layer in base._layers():
                layer._transforms = ()
        with access.writing(self._core) as collection:
            ids = collection.ids.ids_of(collection.ids.live_rows())
            if len(ids) and (vectors is None or ids.min() < 0 or ids.max() >= len(vectors)):
                raise RuntimeError("base_index must be empty, or come with a vector for each id from 0 on")
            x = np.empty((0, base.d), np.float32) if vectors is None else checks.vectors(vectors, base.d)
            refined = collection.with_rerank(kind, lambda rows: x[collection.ids.ids_of(rows)])
            access.adopt(self._core, refined)

    @property
    def base_index(self) -> Index:
        return self._inner


class IndexRefineFlat(IndexRefine):
    def __init__(self, base_index: Any, xb: Any = None) -> None:
        if xb is not None and not isinstance(xb, np.ndarray):
            xb = faiss.rev_swig_ptr(xb, base_index.ntotal * base_index.d).reshape(-1, base_index.d)
        self._refine(base_index, "float32", xb if base_index.ntotal else None)
