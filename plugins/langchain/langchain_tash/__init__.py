"""A LangChain vector store on tash_index."""

from .vectorstore import TASHVectorStore

__all__ = ["TASHVectorStore"]
