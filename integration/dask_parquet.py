"""Build one index from a folder of Parquet files, with the shards encoded by Dask workers on this machine."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

from tash_index import read_index
from tash_index.batch import BuildSettings, VectorReader, build_index

FILES, ROWS, D = 4, 5000, 32


def main(folder: Path) -> None:
    vectors = np.random.default_rng(0).normal(size=(FILES * ROWS, D)).astype(np.float32)
    (folder / "embeddings").mkdir()
    for number, part in enumerate(np.split(vectors, FILES)):
        ids = 1_000_000 + number * ROWS + np.arange(ROWS)
        table = pa.table({"id": ids, "embedding": pa.FixedSizeListArray.from_arrays(part.ravel(), D)})
        pq.write_table(table, folder / "embeddings" / f"part-{number}.parquet")

    # For a real cluster, give Client its scheduler's address, and use paths that every worker can reach.
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        report = build_index(
            VectorReader(folder / "embeddings", id_column="id"),
            folder / "index.arrow",
            BuildSettings(metric="cosine", target_recall=0.9),
            executor=client.get_executor(pure=False),
            shard_rows=ROWS,
        )
        tasks = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    print(f"{report.rows} rows in {report.shards} shards, from {tasks} Dask tasks")

    rows = np.arange(0, len(vectors), 100)
    found = read_index(folder / "index.arrow", mmap=True).search(vectors[rows], 1)[1][:, 0]
    print(f"rows that find their own id: {np.mean(found == 1_000_000 + rows):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
