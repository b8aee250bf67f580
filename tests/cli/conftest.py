import json

import pytest

from tash_index.cli import main


@pytest.fixture
def run_tash(tmp_path, monkeypatch, capsys):
    """Runs a command in `tmp_path`, and gives its JSON, or its one line of error."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        capsys.readouterr()
        try:
            code = main([*line.split(), "--json"])
        except SystemExit as exit:
            code = exit.code
        out, err = capsys.readouterr()
        assert bool(code) == fails, err
        assert not fails or (not out and err.count("\n") == 1)
        return err if fails else json.loads(out)

    return run
