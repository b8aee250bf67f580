"""What the tests of the hosts share."""

import importlib
import os

import pytest


def require(name):
    """The host's module. Without it the tests are skipped, or fail if TASH_REQUIRE_HOSTS=1."""
    if os.environ.get("TASH_REQUIRE_HOSTS") == "1":
        return importlib.import_module(name)
    return pytest.importorskip(name)
