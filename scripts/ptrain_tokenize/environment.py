"""Finds a Python that has the packages which the command needs."""

from __future__ import annotations

import importlib
import importlib.util
import os
import shlex
import shutil
import sys
from pathlib import Path
from types import ModuleType

from .errors import InputError

ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
ESSENTIAL = ["tokenizers", "tqdm"]
OPTIONAL = ["jinja2", "pyarrow", ZSTD]  # Only some input needs these.
OWN_VENV = Path.home() / ".local/share/ptrain/venv"


def checkout() -> Path:
    return Path(sys.argv[0]).resolve().parent.parent


def is_installed(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # Its parent package is missing too.
        return False


def how_to_install() -> str:
    setup, folder = checkout() / "scripts/setup", shlex.quote(str(OWN_VENV))
    names = "tokenizers transformers jinja2 pyarrow" + f" {ZSTD}" * ZSTD.startswith("backports")
    command = f"python3 -m venv {folder} && {folder}/bin/pip install {names}"
    return "This installs it where it will be found:\n  " + (
        f"{shlex.quote(str(setup))} tokenize" if setup.exists() else command
    )


def require_packages() -> None:
    """Starts again in a virtual environment that has them, if this interpreter does not."""
    if all(map(is_installed, ESSENTIAL + OPTIONAL)):
        return
    venvs = checkout() / ".venv-tokenize", OWN_VENV
    pythons = [str(venv / "bin/python") for venv in venvs]
    n_tried = pythons.index(sys.executable) + 1 if sys.executable in pythons else 0
    for python in filter(shutil.which, pythons[n_tried:]):
        os.execv(python, [python, *sys.argv])
    if not all(map(is_installed, ESSENTIAL)):
        raise InputError(f"Hugging Face's tokenizers package is missing. {how_to_install()}")


def import_package(name: str, reason: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(f"{reason}, which needs the package {name}. {how_to_install()}") from None
