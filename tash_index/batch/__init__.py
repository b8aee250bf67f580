"""Vector files as streams, and index builds that outgrow memory or one machine."""

from .reader import Batch, InputError, VectorReader, read_vectors

__all__ = ["Batch", "InputError", "VectorReader", "read_vectors"]
