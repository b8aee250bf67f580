"""scikit-learn's neighbour graphs from a `TASHIndex`. This package needs scikit-learn."""

from .transformer import TASHNeighborsTransformer

__all__ = ["TASHNeighborsTransformer"]
