import numpy as np

from benchmarks import migration
from benchmarks.datasets import Dataset, ground_truth


def test_the_export_table_compares_both_recalls():
    x = np.random.default_rng(0).normal(size=(620, 8)).astype(np.float32)
    data = Dataset("tiny", "l2", x[20:], x[:20], ground_truth(x[20:], x[:20], "l2"))
    lines = list(migration.exports(data))
    assert [line[2] == "none" for line in lines] == [False, True]
    assert min(float(cell) for line in lines for cell in line[3:5]) > 0.8
