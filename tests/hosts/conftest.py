import os
import sys
from pathlib import Path

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", HF_HUB_DISABLE_TELEMETRY="1")

# The plugins in this checkout are tested, whether or not they are installed.
_PLUGINS = Path(__file__).parents[2] / "plugins"
sys.path[:0] = [str(project.parent) for project in _PLUGINS.glob("*/pyproject.toml")]
