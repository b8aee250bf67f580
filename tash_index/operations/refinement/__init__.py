"""Refining a collection from labels, behind a guard, and undoing that. The old collection never changes."""

from .models import refine, undo
from .report import RefineReport

__all__ = ["RefineReport", "refine", "undo"]
