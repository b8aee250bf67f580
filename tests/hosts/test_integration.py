"""Each program in integration/, run as a user runs it."""

import re
from pathlib import Path

from hosts import require
from support import run_python

PROGRAMS = Path(__file__).parents[2] / "integration"


def run(name, *hosts):
    for host in hosts:
        require(host)
    return run_python(f"import runpy; runpy.run_path({str(PROGRAMS / name)!r}, run_name='__main__')")


def figures(word, output):
    return [float(figure) for figure in re.findall(rf"{word}:? ([\d.]+)", output)]


def test_a_faiss_program_before_and_after_the_switch():
    output = run("faiss_switch.py")
    assert output.count("19000 vectors, 8-byte codes") == 2
    before, after = figures("recall", output)
    assert after > before > 0.3


def test_hugging_face_datasets():
    built, loaded, exported = figures("accuracy", run("huggingface_datasets.py", "datasets", "sklearn"))
    assert built == loaded > 0.9 and exported > 0.9


def test_semantic_search():
    answers = run("semantic_search.py", "onnxruntime", "tokenizers", "huggingface_hub").split("\n\n")[1:]
    for answer, function in zip(answers, ["shutil.rmtree", "random.shuffle", "time.sleep"], strict=True):
        assert function in answer


def test_a_parquet_job_on_dask():
    output = run("dask_parquet.py", "distributed")
    assert "20000 rows in 4 shards" in output and figures("from", output)[0] >= 4
    assert figures("id", output)[0] >= 0.99


def test_active_labelling():
    output = run("active_labelling.py", "sklearn")
    first, *_, last = figures("precision", output)
    assert "1200 answers" in output and last > first + 0.3
