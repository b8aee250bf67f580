"""A LlamaIndex vector store on tash_index."""

from .base import TASHVectorStore

__all__ = ["TASHVectorStore"]
