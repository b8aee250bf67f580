from hosts import require
from support import ROOT, examples


def test_the_plugin_examples_run(tmp_path, monkeypatch):
    require("langchain_core")
    require("llama_index.core")
    monkeypatch.chdir(tmp_path)
    exec(examples(ROOT / "docs" / "plugins.md"), {})
    assert (tmp_path / "notes" / "index.arrow").exists()
