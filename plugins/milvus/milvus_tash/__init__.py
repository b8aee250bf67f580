"""The index type "TASH" for Milvus Lite."""

from .registration import register

__all__ = ["register"]
