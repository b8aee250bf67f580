"""Choosing which pairs to label, so that an index learns from few answers."""

from .learner import ActiveLearner
from .mmd import pair_distance, pair_kernel
from .strategies import Candidates, Criteria, Strategy, at_random

__all__ = ["ActiveLearner", "Candidates", "Criteria", "Strategy", "at_random", "pair_distance", "pair_kernel"]
