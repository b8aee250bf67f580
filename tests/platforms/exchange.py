"""Index files that pass from one platform to another, for `.ci/platforms`.

exchange.py write FOLDER    build indexes here, and record their results beside them
exchange.py resave FOLDER   open each and save it again from here, which compiles next to nothing
exchange.py check FOLDER    open each, and compare its results here with the record
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from frozen.make import results
from support import BASE, QUERIES, Config

from tash_index import read_index, write_index

CONFIGS = {"lists": Config("lists", "sq8", "l2"), "flat": Config("flat", "fp16", "cosine")}


def write(path, config):
    index = config.empty()
    index.add(BASE[:200], keys=[f"clé {row}" for row in range(200)], columns={"n": np.arange(200)})
    index.remove_ids([3, 50])
    index.nprobe = 128
    index.k_factor = 15
    write_index(index, path)
    np.savez(path.with_suffix(".npz"), **results(index, QUERIES[:5]))


def resave(path, config):
    before = path.read_bytes()
    write_index(read_index(path, mmap=True), path)
    assert path.read_bytes() == before


def check(path, config):
    with np.load(path.with_suffix(".npz")) as record:
        for mmap in (False, True):
            index = read_index(path, mmap=mmap)
            assert index.keys_of([7])[0] == "clé 7"
            for name, found in results(index, QUERIES[:5]).items():
                np.testing.assert_allclose(found, record[name], rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    step, folder = sys.argv[1:]
    for name, config in CONFIGS.items():
        {"write": write, "resave": resave, "check": check}[step](Path(folder, f"{name}.arrow"), config)
    print(f"{step}: {len(CONFIGS)} index files on {sys.platform}")
