import sys

import pytest

from benchmarks.__main__ import commands, main


def test_commands_are_found_without_being_imported(tmp_path):
    (tmp_path / "plain.py").write_text('"""One line.\n\nMore."""\nimport absent\ndef main(arguments): ...')
    (tmp_path / "helper.py").write_text("class Thing:\n    def main(self): ...")
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").write_text('"""Another."""\nfrom .command import main')
    assert commands(tmp_path) == {"package": "Another.", "plain": "One line."}


def test_the_arguments_after_the_name_go_to_that_benchmark(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["test"])
    with pytest.raises(SystemExit):
        main(["hamming", "--help"])
    assert capsys.readouterr().out.startswith("usage: python -m benchmarks hamming [-h] [--nbits")


def test_an_unknown_name_is_refused_with_the_known_ones(capsys):
    with pytest.raises(SystemExit):
        main(["fashion"])
    assert "search" in capsys.readouterr().err
