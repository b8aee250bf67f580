"""What a refinement says of itself, and the rule by which it adopts a model."""

from dataclasses import dataclass, replace
from typing import Self

from ...base.arrays import Array
from ...encoder.pairs.rankings import is_gain


@dataclass(frozen=True)
class RefineReport:
    """The figures are estimates from held-out labels, and None where those allow none."""

    labels: int  # distinct labelled pairs of this kind in the index, all of which a new model learns from
    held_out: int  # those that the old model had not seen
    auc_before: float | None = None  # how often a similar pair of items is nearer than a dissimilar one
    auc_after: float | None = None
    kept_old_model: bool = True
    reason: str = ""
    precision_before: float | None = None  # the share of the first results that are similar, or clicked
    precision_after: float | None = None
    missing: int = 0  # pairs of this call that were left out, because an item is no longer in the index

    def __str__(self) -> str:
        verdict = "Kept the old model" if self.kept_old_model else "Refined"
        missing = f"; {self.missing:,} skipped, as their items are gone" if self.missing else ""
        return f"{verdict}: {self.reason} ({self.labels:,} labels{missing})"

    def decided(self, before: Array, after: Array, results: float, margin: float, good: str) -> Self:
        """With the verdict from each ranking's hits among its first results, which number `results` in all.

        The gain must pass `margin` standard errors. `good` is the word for a hit.
        """
        is_better = is_gain(before, after, margin)
        old = float(before.sum() / results)
        new = float(after.sum() / results)
        figures = f"on held-out labels, the share of first results that are {good}"
        if is_better:
            reason = f"{figures} rose from {old:.1%} to {new:.1%}"
        elif new > old:
            reason = f"{figures} would go from {old:.1%} to {new:.1%}, which may be chance"
        else:
            reason = f"{figures} is {old:.1%}, and would be {new:.1%} with a new one"
        return replace(
            self, kept_old_model=not is_better, reason=reason, precision_before=old, precision_after=new
        )
