"""Search the docstrings of Python's standard library by meaning, with all-MiniLM-L6-v2 on ONNX Runtime.

`python integration/semantic_search.py ["a question" ...]`. The model (23 MB) comes from huggingface.co.
"""

import importlib
import inspect
import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import tash_index

MODEL = "Xenova/all-MiniLM-L6-v2"
MODULES = """base64 bisect calendar difflib fnmatch functools glob gzip heapq itertools json math operator os
os.path random re secrets shlex shutil statistics string subprocess tempfile textwrap time uuid"""
QUESTIONS = ["delete a folder and everything in it", "put a list in random order", "wait for a few seconds"]
BATCH = 32


def docstrings() -> dict[str, str]:
    """The first paragraph of each public function's docstring, by the function's name."""
    return {
        f"{module}.{name}": " ".join(text.split("\n\n")[0].split())
        for module in MODULES.split()
        for name, function in inspect.getmembers(importlib.import_module(module), inspect.isroutine)
        if not name.startswith("_") and (text := inspect.getdoc(function))
    }


class Embedder:
    def __init__(self) -> None:
        onnxruntime.disable_telemetry_events()
        self._model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"))
        self._tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()

    def __call__(self, texts: list[str]) -> np.ndarray:
        """The mean of each text's token states."""
        tokens = self._tokenizer.encode_batch(texts, padding=Padding(), truncation=Truncation(64))
        ids, mask = (
            np.array([text.ids for text in tokens]),
            np.array([text.attention_mask for text in tokens]),
        )
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return (self._model.run(None, inputs)[0] * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)


def main(questions: list[str]) -> None:
    texts, embed = docstrings(), Embedder()
    names = sorted(texts, key=lambda name: len(texts[name]))  # so that a batch needs little padding
    batches = [[texts[name] for name in names[at : at + BATCH]] for at in range(0, len(names), BATCH)]
    index = tash_index.build(np.vstack([embed(batch) for batch in batches]), metric="cosine")
    print(f"{index.ntotal} docstrings")
    for question, scores, rows in zip(questions, *index.search(embed(questions), 3), strict=True):
        print(f"\n{question}")
        for score, row in zip(scores, rows, strict=True):
            print(f"  {score:.2f}  {names[row]}: {texts[names[row]][:70]}")


if __name__ == "__main__":
    main(sys.argv[1:] or QUESTIONS)
