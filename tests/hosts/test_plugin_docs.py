from hosts import require
from support import ROOT, examples


def test_the_plugin_examples_run(tmp_path, monkeypatch):
    for host in ("langchain_core", "llama_index.core", "milvus_lite", "pymilvus", "txtai"):
        require(host)
    monkeypatch.chdir(tmp_path)
    exec(examples(ROOT / "docs" / "plugins.md"), {})
    assert (tmp_path / "notes" / "index.arrow").exists()
