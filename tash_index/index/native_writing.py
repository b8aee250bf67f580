"""Letting the real `faiss.write_index` save an export of an index, where an error would cost a file.

A library may empty a file and only then hand FAISS an `IOWriter` for it, as `datasets`'s
`save_faiss_index` does. SWIG asks any object for its C++ pointer, `this`. That one caller gets an export's
pointer. Any other would go on to use the export in place of the index, so it gets none.
"""

import sys
from typing import Any

import faiss

_WRITE_INDEX = faiss.loader.write_index.__code__


def pointer_for_write_index(index: Any) -> Any:
    """The getter of the property `this`."""
    caller = sys._getframe(1)
    if caller.f_code is _WRITE_INDEX:
        variables = caller.f_locals  # it lives as long as the call, in which SWIG asks several times
        if isinstance(variables["args"][1], faiss.IOWriter):
            if "export" not in variables:
                variables["export"] = index.to_faiss()
            return variables["export"].this
    raise AttributeError("a TASH index is no C++ object: to_faiss() exports one")
