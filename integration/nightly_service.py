"""A shop's search: filters for each tenant, a nightly job from Parquet snapshots, and several workers."""

import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tash_index import TASHIndex, edit_index, read_index

ITEMS, TENANTS, D = 6000, 20, 24


def write_snapshot(path: Path, numbers: np.ndarray, vectors: np.ndarray) -> None:
    columns = {
        "sku": [f"sku-{n}" for n in numbers],
        "tenant": numbers % TENANTS,
        "price": numbers % 97 + 0.99,
    }
    pq.write_table(pa.table(columns | {"embedding": list(vectors)}), path)


def tash(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "tash_index", *map(str, arguments)], check=True)


@lru_cache(maxsize=1)
def opened(path: Path, version: tuple[int, int]) -> TASHIndex:
    return read_index(path, mmap=True)


def current(path: Path) -> TASHIndex:
    """The newest saved index. A save renames a new file into place, so one `stat` shows it."""
    status = path.stat()
    return opened(path, (status.st_ino, status.st_mtime_ns))


def serve(path: Path, query: np.ndarray, tenant: int) -> list[dict]:
    """What a web worker does for one request."""
    filter = {"tenant": tenant, "price": {"$lt": 50}}
    return current(path).query(query[None], 3, filter=filter, columns=["tenant", "price"]).to_pylist()


def correct_price(path: Path, sku: str, price: float) -> None:
    """What any worker may do to the file, while the others search it or wait their turn."""
    with edit_index(path) as index:
        vector = index.reconstruct_batch(index.ids_with_keys([sku]))
        index.upsert(vector, keys=[sku], columns={"price": [price]})


def main(folder: Path) -> None:
    vectors = np.random.default_rng(0).normal(size=(ITEMS + 100, D)).astype(np.float32)
    path = folder / "index.arrow"
    write_snapshot(folder / "monday.parquet", np.arange(ITEMS), vectors[:ITEMS])
    tash(
        "build", folder / "monday.parquet", "-o", path, "--id-column", "sku", "--keep-columns", "tenant,price"
    )

    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as workers:

        def best(number: int) -> dict:
            return workers.submit(serve, path, vectors[number], number % TENANTS).result()[0]

        print("Monday's best for item 7:", best(7)["key"])

        # Overnight, the first 100 items go and 100 new ones come. The workers are not restarted.
        write_snapshot(folder / "tuesday.parquet", np.arange(100, ITEMS + 100), vectors[100:])
        tash("update", path, folder / "tuesday.parquet", "--sync")
        print("Tuesday's best for item 7:", best(7)["key"])
        print("Tuesday's best for item 6020:", best(6020)["key"])

        skus = [f"sku-{n}" for n in range(200, 206)]
        list(workers.map(correct_price, [path] * len(skus), skus, [0.5] * len(skus)))

    # One call can also answer many tenants' queries, each under its own filter.
    filters = [{"tenant": tenant, "price": 0.5} for tenant in range(TENANTS)]
    corrected = current(path).query(vectors[:TENANTS], 1, filters=filters)
    print("Corrected prices:", len(corrected))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
