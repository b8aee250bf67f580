"""From a search's k, settings and filter to how far the kernels go."""

import math
from typing import Any

from ...kernels.probing import Effort
from ..calibration import DEFAULT_TARGET, Step
from ..protocol import ROWS_SEARCHED_WHOLE, Settings, Surroundings
from ..rerank import fixed_shortlist
from .filtering import Restriction
from .quantizer import Quantizer

DEFAULT_K_FACTOR = 8.0

_MOST_EFFORTS = 1024  # that are remembered
_RANKED_PER_PROBED = 0.8  # lists ranked at first, for each probed on average: most queries probe fewer
_LEAST_JUDGED = 16  # rows of a shortlist: fewer would say too little of when to stop
# A filter that is spread evenly needs less confidence, since its few rows come from many lists. This much
# for each halving of its share is two thirds of what the real sets allowed.
_RELIEF_PER_HALVING = 0.3


class Efforts:
    """Valid until the collection changes."""

    def __init__(self, quantizer: Quantizer, default_nprobe: int, around: Surroundings) -> None:
        self._quantizer = quantizer
        self._default_nprobe = default_nprobe
        self._around = around
        self._known: dict[Any, Effort] = {}

    def of(self, k: int, settings: Settings, allowed: Restriction | None) -> Effort:
        key = k, settings, allowed and allowed.kind
        if (effort := self._known.get(key)) is None:
            if len(self._known) >= _MOST_EFFORTS:
                self._known.clear()
            effort = self._known[key] = self._planned(k, settings, allowed)
        return effort

    def _planned(self, k: int, settings: Settings, allowed: Restriction | None) -> Effort:
        step = self._around.calibration.step(settings.target_recall, k)
        if allowed is not None and allowed.is_subset:  # it has no lists to choose, and coarser estimates
            return self._at(step, k, settings, 0, copies=1).replace(margin=step.margin)
        far = step.far_log_threshold
        if self._quantizer.was_split:  # a dense patch is harder than the average that calibration measures
            step = step._replace(log_threshold=max(step.log_threshold, far))
        halvings = 0 if allowed is None else allowed.halvings
        if allowed is not None and allowed.is_even:
            # Not among rows of varied length, where the few long ones are the neighbours.
            relief = 0 if self._quantizer.model.shells else _RELIEF_PER_HALVING * halvings
            step = step._replace(log_threshold=step.log_threshold - relief, far_log_threshold=far - relief)
        elif halvings:  # the allowed rows may all lie far from the query
            step = step._replace(log_threshold=max(step.log_threshold, far))
        if allowed is not None:
            widening = 2 ** (halvings / 2)
            step = step._replace(least_rows=step.least_rows / widening, lists=step.lists * widening)
            if allowed.count <= ROWS_SEARCHED_WHOLE:
                settings = settings._replace(nprobe=self._quantizer.nlist)
        return self._at(step, k, settings, halvings, self._quantizer.copies)

    def for_trial(self, step: Step, k: int) -> Effort:
        return self._at(step, k, Settings(target_recall=DEFAULT_TARGET), 0, self._quantizer.copies)

    def _at(self, step: Step, k: int, settings: Settings, halvings: int, copies: int) -> Effort:
        """One step's effort, but for any counts that are set. With no target, the defaults are a floor."""
        model = self._quantizer.model
        nprobe = min(
            settings.nprobe or (0 if settings.target_recall else self._default_nprobe), self._quantizer.nlist
        )
        lists = nprobe * 2 ** (halvings / 2)
        # Lists of varied length have no centroids to be far from.
        far = step.log_threshold if model.shells else max(step.far_log_threshold, step.log_threshold)
        has_margin = self._around.vectors is not None and settings.k_factor is None
        shortlist = self._shortlist(k, settings, copies)
        return Effort(
            k=k,
            nprobe=nprobe,
            typical_gap=model.typical_gap,
            threshold=0.0 if settings.nprobe else _exp(step.log_threshold),
            far_threshold=_exp(far),
            least_rows=0.0 if settings.nprobe else step.least_rows,
            batch=math.ceil(lists if settings.nprobe else max(lists, _RANKED_PER_PROBED * step.lists, 6)),
            shortlist=shortlist,
            needed=k if settings.nprobe and self._around.vectors is None else shortlist,
            code_error=model.code_error * model.spread,
            length_per_scale=model.length_per_scale,
            margin=step.margin if has_margin else 0.0,
        )

    def _shortlist(self, k: int, settings: Settings, copies: int) -> int:
        """`copies` is how often the scan may meet a row."""
        if self._around.vectors is None or (settings.k_factor is None and settings.target_recall):
            # Rounding moves a row by a few places. A row in several lists may take several.
            length = k + k // 4 + 6 if copies == 1 else copies * k + 4
        else:
            length = fixed_shortlist(k, settings.k_factor, DEFAULT_K_FACTOR)
            length = max(
                length + (copies - 1) * length // 4, copies * k
            )  # each further copy is met one time in four
        if settings.nprobe is None:
            length = max(length, _LEAST_JUDGED)
        return min(length, self._around.live_rows * copies)


def _exp(log_threshold: float) -> float:
    return math.exp(min(log_threshold, 300))  # which no query reaches, and which can still be multiplied
