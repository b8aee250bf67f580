"""FAISS's `ParameterSpace`, for both kinds of index."""

import time
from typing import Any

import faiss

from .groups import Group
from .handle import OURS
from .stand_in import StandIn, UnsupportedError, needs_native

_ATTRIBUTES = {"nprobe": int, "nflip": int, "k_factor": float, "verbose": bool}
_WITHOUT_EFFECT = ("ht", "max_codes", "efSearch", "efConstruction")  # and every "quantizer_..."


class ParameterSpace(faiss.ParameterSpace, StandIn):
    def initialize(self, index: Any) -> None:
        if isinstance(index, Group):
            return self.initialize(index.at(0))
        if not isinstance(index, OURS):
            return super().initialize(index)
        ranges = {
            "k_factor_rf": [1 << power for power in range(7) if index.rerank],
            "nprobe": [1 << power for power in range(13) if 1 << power < index.nlist],
        }
        for name, values in ranges.items():
            if values:
                added = self.add_range(name).values
                for value in values:
                    added.push_back(value)

    def set_index_parameter(self, index: Any, name: str, val: float) -> None:
        if isinstance(index, Group):
            for number in range(index.count()):
                self.set_index_parameter(index.at(number), name, val)
            return
        if not isinstance(index, OURS):
            return super().set_index_parameter(index, name, val)
        attribute = "k_factor" if name == "k_factor_rf" else name
        if attribute in _ATTRIBUTES:
            setattr(index, attribute, _ATTRIBUTES[attribute](val))
        elif name not in _WITHOUT_EFFECT and not name.startswith("quantizer_"):
            raise UnsupportedError(f"could not set parameter {name}: if FAISS has it, {needs_native('it')}")

    def set_index_parameters(self, index: Any, description: str | int) -> None:
        """From a string such as "nprobe=16,k_factor_rf=4", or the number of a combination."""
        if not isinstance(index, (*OURS, Group)):
            return super().set_index_parameters(index, description)
        text = description if isinstance(description, str) else self.combination_name(int(description))
        try:
            pairs = [setting.split("=") for setting in text.replace(",", " ").split()]
            values = {name: float(value) for name, value in pairs}
        except ValueError:
            raise RuntimeError(f"could not interpret parameters {text!r}") from None
        for name, value in values.items():
            self.set_index_parameter(index, name, value)

    def explore(self, index: Any, xq: Any, crit: Any) -> Any:
        """Times each combination that could still be among the best."""
        if not isinstance(index, (*OURS, Group)):
            return super().explore(index, xq, crit)
        if len(xq) != crit.nq:
            raise ValueError(f"the criterion is for {crit.nq} queries, not {len(xq)}")
        points = faiss.OperatingPoints()
        index.search(xq[:2], crit.nnn)  # loads the kernels
        for number in range(self.n_combinations()):
            tried = (points.all_pts.at(place) for place in range(points.all_pts.size()))
            if any(point.perf >= 1 and self.combination_ge(number, point.cno) for point in tried):
                continue
            self.set_index_parameters(index, number)
            start = time.perf_counter()
            D, I = index.search(xq, crit.nnn)
            seconds = time.perf_counter() - start
            points.add(
                crit.evaluate(faiss.swig_ptr(D), faiss.swig_ptr(I)),
                seconds,
                self.combination_name(number),
                number,
            )
        return points
