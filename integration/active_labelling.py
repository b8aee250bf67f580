"""Teach an index what "similar" means by answering the questions that it chooses.

The items are scikit-learn's copy of the UCI handwritten digits, each beside the brighter pixels of an
unrelated digit, which swamp plain distances. The digits' classes stand in for the person who answers.
"""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from tash_index import ActiveLearner, TASHIndex, read_index, write_index

ROUNDS, QUESTIONS, QUERIES = 3, 400, 300


def main() -> None:
    rng, (pixels, classes) = np.random.default_rng(0), load_digits(return_X_y=True)
    order = rng.permutation(len(pixels))
    x, classes = np.hstack([pixels[order], 2 * rng.permutation(pixels)]), classes[order]
    queries, query_classes, items, item_classes = (
        x[:QUERIES],
        classes[:QUERIES],
        x[QUERIES:],
        classes[QUERIES:],
    )

    def report(index: TASHIndex, answers: int) -> None:
        same = item_classes[index.search(queries, 10)[1]] == query_classes[:, None]
        print(f"{answers} answers: precision {same.mean():.3f}")

    index = TASHIndex(x.shape[1], nlist="auto", rerank="float32")
    index.train(items)
    index.add(items)
    report(index, 0)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(ROUNDS):
            learner = ActiveLearner(index)
            pairs = learner.propose(QUESTIONS)
            learner.teach(pairs, item_classes[pairs[:, 0]] == item_classes[pairs[:, 1]])
            # The file keeps the answers, so labelling can go on another day.
            write_index(index, Path(folder, "digits.arrow"))
            index = read_index(Path(folder, "digits.arrow"))
            report(index, len(ActiveLearner(index).labels[1]))


if __name__ == "__main__":
    main()
