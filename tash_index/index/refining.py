"""Teaching an index what "near" means, and taking that back."""

from typing import Any

from ..operations.refinement import RefineReport, refine, undo
from .changes import Changes


class Refining(Changes):
    __slots__ = ()

    def refine(self, pairs: Any, similar: Any, *, queries: Any = None, vectors: Any = None) -> RefineReport:
        """Learn what "near" means from labelled pairs, if that improves the first results. All or nothing.

        Each pair is two ids or, with `queries`, a row of `queries` and an id: a result, clicked or not.
        """
        with self._writing() as collection:
            refined, report = refine(collection, pairs, similar, queries, vectors)
            self._adopt(refined)
        return report

    def undo_refine(self, *, vectors: Any = None) -> None:
        """Take back the latest `refine`: its labels and its model."""
        with self._writing() as collection:
            self._adopt(undo(collection, vectors))
