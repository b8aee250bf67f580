"""FAISS's vector transforms as bytes, to save, compare and copy them."""

from collections.abc import Iterable
from typing import Any

import faiss

from ..storage import Tree


def transforms_tree(transforms: Iterable[Any]) -> Tree:
    tree = {}
    for place, transform in enumerate(transforms):
        writer = faiss.VectorIOWriter()
        faiss.write_VectorTransform(transform, writer)
        tree[str(place)] = faiss.vector_to_array(writer.data)
    return tree


def transforms_from(tree: Tree) -> list[Any]:
    transforms = []
    for place in range(len(tree)):
        reader = faiss.VectorIOReader()
        faiss.copy_array_to_vector(tree[str(place)], reader.data)
        transforms.append(faiss.read_VectorTransform(reader))
    return transforms
