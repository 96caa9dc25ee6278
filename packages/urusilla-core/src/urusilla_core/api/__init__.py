"""The Python counterpart of each command. `urusilla_core` exports them, and loads each on demand.

Each returns what its command prints with `--json`, or the paths that it wrote.
"""

from pathlib import Path

PathLike = str | Path
