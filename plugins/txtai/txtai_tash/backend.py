"""txtai numbers its rows in order of arrival and never reuses a number, as `TASHIndex.add` does."""

from txtai.ann import ANN

from tash_index import SearchParameters, TASHIndex, read_index, write_index
from tash_index.base.arrays import Array


class TASH(ANN):
    """Its settings, under the key "txtai_tash.TASH", are `target_recall`, `rerank` and `mmap`."""

    backend: TASHIndex

    def index(self, embeddings: Array) -> None:
        if embeddings.dtype.kind != "f":
            raise ValueError("TASH codes the vectors itself: leave out txtai's quantize setting")
        self._parameters()  # a bad setting fails now, and not at the first search
        # txtai's vectors have length 1, and its scores are inner products.
        self.backend = TASHIndex(embeddings.shape[1], metric="ip", rerank=self.setting("rerank", "auto"))
        self.config["offset"] = 0
        self.append(embeddings)
        self.metadata({"nbits": self.backend.nbits, "rerank": self.backend.rerank})

    def append(self, embeddings: Array) -> None:
        self.backend.add(embeddings)
        self.config["offset"] += len(embeddings)
        self.metadata()

    def delete(self, ids: list[int]) -> None:
        self.backend.remove_ids(ids)

    def search(self, queries: Array, limit: int) -> list[list[tuple[int, float]]]:
        all_scores, all_ids = self.backend.search(queries, limit, params=self._parameters())
        return [
            [(id_, score) for id_, score in zip(ids, scores, strict=True) if id_ >= 0]
            for ids, scores in zip(all_ids.tolist(), all_scores.tolist(), strict=True)
        ]

    def _parameters(self) -> SearchParameters:
        return SearchParameters(target_recall=self.setting("target_recall"))

    def count(self) -> int:
        return self.backend.ntotal

    def save(self, path: str) -> None:
        write_index(self.backend, path)

    def load(self, path: str) -> None:
        self.backend = read_index(path, mmap=self.setting("mmap", False))
