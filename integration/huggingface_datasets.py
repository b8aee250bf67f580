"""A TASH index as the `custom_index` of a Hugging Face data set: search, save and load.

The rows are scikit-learn's copy of the UCI handwritten digits.
"""

import tempfile

import numpy as np
from datasets import Dataset, disable_progress_bars, load_from_disk
from sklearn.datasets import load_digits

from tash_index import TASHIndex, read_index, write_index

QUERIES = 200


def main(folder: str) -> None:
    pixels, digits = load_digits(return_X_y=True)
    rows = Dataset.from_dict({"pixels": pixels[QUERIES:], "digit": digits[QUERIES:]})

    def report(title: str, rows: Dataset) -> None:
        nearest = rows.get_nearest_examples_batch("pixels", pixels[:QUERIES], k=1).total_examples
        print(
            f"{title}: accuracy {np.mean([found['digit'][0] for found in nearest] == digits[:QUERIES]):.3f}"
        )

    # Without train_size, the index searches exactly until it has enough rows to train itself.
    index = TASHIndex(pixels.shape[1], nlist="auto", rerank="sq8")
    rows.add_faiss_index("pixels", custom_index=index, train_size=len(rows))
    report("built", rows)

    # save_faiss_index would save an export, unless tash_index.faiss.install() had been called.
    write_index(index, f"{folder}/pixels.arrow")
    rows.drop_index("pixels")
    rows.save_to_disk(f"{folder}/rows")

    rows, nothing = load_from_disk(f"{folder}/rows"), np.empty((0, index.d))
    loaded = read_index(f"{folder}/pixels.arrow")
    rows.add_faiss_index_from_external_arrays(nothing, "pixels", custom_index=loaded)
    report("loaded", rows)

    # For readers who have only FAISS: an export, which the data set's own calls save and load.
    rows.add_faiss_index_from_external_arrays(nothing, "pixels", custom_index=loaded.to_faiss())
    rows.save_faiss_index("pixels", f"{folder}/pixels.faiss")
    rows.load_faiss_index("pixels", f"{folder}/pixels.faiss")
    report("exported", rows)


if __name__ == "__main__":
    disable_progress_bars()
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
