"""Finds a Python that has the packages which the command needs."""

from __future__ import annotations

import importlib
import importlib.util
import os
import shlex
import shutil
import sys
from pathlib import Path

from .errors import InputError


def require_packages() -> None:
    """Starts again in a virtual environment that has them, if this interpreter does not."""
    if all(importlib.util.find_spec(name) for name in ("tokenizers", "tqdm")):
        return
    root = Path(sys.argv[0]).resolve().parent.parent
    own = Path.home() / ".local/share/ptrain/venv"
    pythons = [str(venv / "bin/python") for venv in (root / ".venv-tokenize", own)]
    n_tried = pythons.index(sys.executable) + 1 if sys.executable in pythons else 0
    for python in filter(shutil.which, pythons[n_tried:]):
        os.execv(python, [python, *sys.argv])
    setup, folder = root / "scripts/setup", shlex.quote(str(own))
    command = f"python3 -m venv {folder} && {folder}/bin/pip install tokenizers transformers"
    raise InputError(
        "Hugging Face's tokenizers package is missing. This installs it where it will be found:\n  "
        + (f"{shlex.quote(str(setup))} tokenize" if setup.exists() else command)
    )
