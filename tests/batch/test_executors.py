"""What a Dask build says before it starts."""

import pytest

from tash_index.batch import dask_executor


def test_a_cluster_without_workers_says_that_it_is_waiting():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 0, "processes": False, "dashboard_address": None, "protocol": "tcp://"}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        pytest.warns(UserWarning, match="waiting for workers"),
        dask_executor(cluster.scheduler_address) as executor,
    ):
        cluster.scale(1)
        assert executor.submit(abs, -1).result() == 1
