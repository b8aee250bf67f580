"""What the plugins ask pip for. `.ci/install` does install them."""

import tomllib

import pytest
from support import ROOT

PLUGINS = sorted((ROOT / "plugins").glob("*/pyproject.toml"))


def project(path):
    return tomllib.loads(path.read_text("utf-8"))["project"]


@pytest.mark.parametrize("plugin", PLUGINS, ids=lambda path: path.parent.name)
def test_a_plugin_requires_this_core_by_a_version_that_pypi_cannot_hold(plugin):
    version = project(ROOT / "pyproject.toml")["version"]
    assert "+" in version
    assert f"tash-index=={version}" in project(plugin)["dependencies"]
