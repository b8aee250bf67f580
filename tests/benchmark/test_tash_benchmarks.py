from pathlib import Path

import numpy as np
import pytest

from benchmarks import datasets, hamming, paper
from benchmarks.paper.baselines import baseline_encoder
from benchmarks.paper.fista import fista_encoder
from benchmarks.paper.protocol import count, split
from tash_index import TASH
from tash_index.base.parallel import serial_blas

GIST = Path(__file__).parents[3] / "shared/samples/cifar10-gist-320.npz"
ROWS = (np.random.default_rng(0).standard_normal((600, 20)) / np.arange(1, 21) + 3).astype("f4")


@pytest.fixture(autouse=True)
def one_blas_thread():
    with serial_blas():
        yield


def test_measures_agree_with_their_definitions():
    data = split(ROWS)
    encode = baseline_encoder("LSH", data.database, 24, 0)
    relevant = np.linalg.norm(data.queries[:, None] - data.database, axis=2) < 1
    distances = np.bitwise_count(encode(data.queries)[:, None] ^ encode(data.database)).sum(2)
    precision = [relevant[distances <= r].sum() / max((distances <= r).sum(), 1) for r in range(25)]
    recall = [relevant[distances <= r].sum() / relevant.sum() for r in range(25)]
    averages = [
        np.mean([near[line <= distance].mean() for distance in line[near]])
        for near, line in zip(relevant, distances, strict=True)
        if near.any()
    ]
    counts = count(data, encode)
    assert counts.pooled_map() == pytest.approx(np.trapezoid(precision, recall))
    assert counts.query_map() == pytest.approx(np.mean(averages))
    assert np.allclose(counts.by_number_retrieved(np.array([540])), [[relevant.mean()], [1]])


def test_fista_solves_the_same_problem():
    tash = TASH(24, steps=300).fit(ROWS)
    assert np.bitwise_count(fista_encoder(tash, 2000)(ROWS) ^ tash.encode(ROWS)).mean() / 8 < 0.002


def test_paper_command_runs_every_experiment(tmp_path, capsys):
    np.save(tmp_path / "rows.npy", ROWS)
    paper.main([str(tmp_path / "rows.npy"), "--bits", "24", "--out", str(tmp_path)])
    report = capsys.readouterr().out
    assert all(f"| {name} |" in report for name in ("TASH", "DSH", "fixed D", "with 50 rounds", "Speed-up"))
    assert "nan" not in report and len(list(tmp_path.glob("rows-*.png"))) == 4


def test_paper_command_names_a_file_that_is_too_small(tmp_path, capsys):
    np.save(tmp_path / "rows.npy", ROWS[:20])
    with pytest.raises(SystemExit):
        paper.main([str(tmp_path / "rows.npy")])
    assert "at least 200 vectors" in capsys.readouterr().err


def test_hamming_command(tmp_path, capsys):
    path = tmp_path / "rows-euclidean.hdf5"
    datasets.write(path, {"train": ROWS[5:], "test": ROWS[:5]})
    hamming.main([str(path), "--nbits", "24", "--nhash", "3", "--nflip", "1"])
    assert capsys.readouterr().out.count("| Multi-index, nhash=3, nflip=1 |") == 2


@pytest.mark.skipif(not GIST.exists(), reason="needs the CIFAR-10 GIST sample")
def test_default_beats_itq_on_gist():
    data = split(np.load(GIST)["vectors"][:8000])
    ours, itq = TASH(128).fit(data.database).encode, baseline_encoder("ITQ", data.database, 128, 0)
    assert count(data, ours).pooled_map() > count(data, itq).pooled_map()
