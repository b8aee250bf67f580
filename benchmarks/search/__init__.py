"""Search speed, memory and build time, against other libraries at their best settings."""

from .command import main

__all__ = ["main"]
