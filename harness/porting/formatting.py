"""Formatting generated source. The harness does it, since a worker's interpreter need not have the formatter."""

import subprocess
import sys
from pathlib import Path

from harness.errors import Unavailable


def format_python(path: Path) -> None:
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache", "--line-length=120", str(path)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"ruff could not format {path.name} ({done.stderr.strip()}). Run 'pip install ruff'.")
