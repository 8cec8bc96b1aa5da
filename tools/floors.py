"""Run the tests on the oldest release of each dependency that pyproject.toml allows.

    python tools/floors.py VENV [PYTEST ARGUMENTS]

Use Python 3.11: the oldest releases have no wheels for the later ones.
"""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def pinned(requirements: list[str]) -> list[str]:
    if lacking := [requirement for requirement in requirements if ">=" not in requirement.partition(";")[0]]:
        sys.exit(f"pyproject.toml gives no floor for {', '.join(lacking)}.")
    return [requirement.replace(">=", "==", 1) for requirement in requirements]


def main(folder: str = ".venv-floors", *arguments: str) -> int:
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    project, extras = settings["project"], settings["project"]["optional-dependencies"]
    floors = pinned([*settings["build-system"]["requires"], *project["dependencies"], *extras["dask"], *extras["dev"]])
    if not Path(folder, "pyvenv.cfg").exists():
        venv.create(folder, with_pip=True)
    python = Path(folder).absolute() / ("Scripts" if os.name == "nt" else "bin") / "python"
    install = [python, "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, *floors], check=True)
    # Without isolation, the backend that builds the package is the oldest too.
    subprocess.run([*install, "--no-build-isolation", "--no-deps", "--force-reinstall", ROOT], check=True)
    # The benchmarks' peers are large, and need only be installable beside the rest.
    subprocess.run([*install, "--dry-run", *floors, *pinned(extras["bench"])], check=True)
    return subprocess.run([python, "-m", "pytest", "-q", *arguments], cwd=ROOT, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
