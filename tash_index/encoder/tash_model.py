"""Pickles of a fitted `TASH` from release 0.1.0 look for its model here."""

from .tash.model import TashModel

__all__ = ["TashModel"]
