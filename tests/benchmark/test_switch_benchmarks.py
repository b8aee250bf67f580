import numpy as np

from benchmarks import operations, switch
from benchmarks.datasets import Dataset, ground_truth

X = np.random.default_rng(0).normal(size=(620, 8)).astype(np.float32)


def test_the_switch_benchmark_reports_both_recalls(tmp_path):
    data = Dataset("tiny", "l2", X[20:], X[:20], ground_truth(X[20:], X[:20], "l2"))
    few, every = switch.compare(data, 4, [1, 64], tmp_path)
    assert all(float(few[column]) < float(every[column]) > 0.7 for column in (3, 4))


def test_the_operations_benchmark_times_every_operation(monkeypatch):
    monkeypatch.setattr(operations, "M", 2)
    monkeypatch.setattr(operations, "MANY", 100)
    times = operations.measure("tiny", operations.grown(X, 1000), X[:5], None)
    assert len(times) == 11
    assert np.min(list(times.values())) > 0
