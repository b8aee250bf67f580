import h5py
import numpy as np
import pytest

from benchmarks import datasets, timing


def save(path, attributes=None, **arrays):
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes or {})
        file.update(arrays)
    return path


@pytest.fixture
def vectors():
    rng = np.random.default_rng(0)
    return {"train": rng.normal(size=(300, 7)) * rng.uniform(1, 9, (300, 1)), "test": rng.normal(size=(9, 7))}


@pytest.mark.parametrize(
    ("name", "attributes", "metric"),
    [
        ("bare.h5", None, "l2"),
        ("x-7-Angular.hdf5", None, "cosine"),
        ("x-7-dot.hdf5", None, "ip"),
        ("x-7-dot.hdf5", {"distance": np.bytes_(b"euclidean")}, "l2"),
    ],
)
def test_missing_ground_truth_is_computed_in_the_files_metric(tmp_path, vectors, name, attributes, metric):
    data = datasets.load(save(tmp_path / name, attributes, **vectors))
    x, q = vectors["train"], vectors["test"]
    order = {
        "l2": ((q[:, None] - x) ** 2).sum(2),
        "ip": -q @ x.T,
        "cosine": -q @ x.T / np.linalg.norm(x, axis=1),
    }[metric].argsort(1)
    assert data.metric == metric
    assert data.train_labels is None
    np.testing.assert_array_equal(data.neighbors, order[:, :100])


def test_a_named_set_is_built_once_and_keeps_its_labels(tmp_path, vectors, monkeypatch):
    builds = []

    def recipe(scratch, locate):
        builds.append(scratch)
        return vectors | {"train_labels": np.arange(300), "test_labels": np.arange(9)}

    monkeypatch.setitem(datasets.RECIPES, "toy", ("toy-7-euclidean", recipe))
    monkeypatch.setenv("TASH_DATA", str(tmp_path))
    datasets.load("toy")
    part = datasets.load("toy-7-euclidean", queries=4).subset(rows=50)
    assert len(builds) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["toy-7-euclidean.hdf5"]
    assert (len(part.train_labels), len(part.test_labels)) == (50, 4)
    assert part.neighbors.max() == 49


def test_unusable_files_are_refused_with_the_cause(tmp_path, vectors):
    with pytest.raises(FileNotFoundError, match="sift, wordnet"):
        datasets.load("sfit", tmp_path)
    with pytest.raises(ValueError, match="'test'"):
        datasets.load(save(tmp_path / "a.h5", train=vectors["train"]))
    with pytest.raises(ValueError, match="jaccard"):
        datasets.load(save(tmp_path / "b.h5", {"distance": "jaccard"}, **vectors))
    with pytest.raises(ValueError, match="7 columns"):
        datasets.load(save(tmp_path / "c.h5", train=vectors["train"], test=np.ones((2, 3))))


@pytest.mark.parametrize(
    ("found", "expected"),
    [([0, 1], 1), ([2, 0], 1), ([0, 3], 0.5), ([0, 0], 0.5), ([2, 2], 0.5), ([-1, 4], 0)],
)
def test_recall_accepts_ties_but_not_repeats_or_padding(found, expected):
    train = np.array([[0], [1], [-1], [1.001]], np.float32)
    data = datasets.Dataset("line", "l2", train, train[:1], np.array([[0, 1, 2, 3]]))
    assert timing.recall(data, np.array([found])) == expected


def test_calls_take_turns_and_the_least_time_counts():
    order, ticks = [], iter([0, 5, 5, 6, 6, 8, 8, 11])
    calls = {"a": lambda: order.append("a"), "b": lambda: order.append("b")}
    assert timing.best_times(calls, 2, lambda: next(ticks)) == {"a": 2, "b": 1}
    assert order == list("abab")


def test_a_bar_in_a_cell_stays_in_its_cell():
    assert timing.markdown_table(["a", "b"], [["x|y", 2]]) == "| a | b |\n|---|---|\n| x\\|y | 2 |"
