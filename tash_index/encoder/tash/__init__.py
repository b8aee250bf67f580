"""The paper's encoder. Pickles name the estimator by this package."""

from .estimator import TASH, NotFittedError

__all__ = ["TASH", "NotFittedError"]
