"""The TASH paper's experiments, by the protocol of the toolkit that it used."""

from .command import main

__all__ = ["main"]
