"""Runs the kernel and fitting tests on Windows Python under Wine, and on arm64 Python under qemu.

    python tools/portability.py [windows | arm64] [pytest's arguments]

It needs x86-64 Linux and micromamba. Each system's Python comes from conda-forge and its packages from pip, into
.portability/, where they stay until the dependencies change.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".portability"
PYTHON = "3.12"
TESTS = ["tests/kernel", "tests/fitting"]
# The oldest C library that the arm64 wheels need.
GLIBC = "2.28"


def program(name: str, remedy: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} was not found. {remedy}")


def install_python(home: Path, platform: str, *others: str) -> None:
    if (home / "complete").exists():
        return
    micromamba = program("micromamba", "Install it, and put it on the PATH.")
    command = [micromamba, "create", "--yes", "--quiet", "--prefix", home, "--platform", platform]
    command += ["--override-channels", "--channel", "conda-forge", f"python={PYTHON}", *others]
    subprocess.run(command, env=os.environ | {"CONDA_OVERRIDE_WIN": "10", "CONDA_OVERRIDE_GLIBC": GLIBC}, check=True)
    (home / "complete").touch()


def install_packages(site: Path, platforms: Sequence[str], *others: str) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted, record = [*project["dependencies"], "pytest", "mpmath", *others], site / "requirements.txt"
    if record.exists() and record.read_text(encoding="utf-8").splitlines() == wanted:
        return
    shutil.rmtree(site, ignore_errors=True)
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-compile",
        "--no-warn-conflicts",
        "--only-binary=:all:",
    ]
    command += ["--target", str(site), "--python-version", PYTHON, *(f"--platform={name}" for name in platforms)]
    subprocess.run([*command, *wanted], check=True)
    record.write_text("\n".join(wanted), encoding="utf-8")


def windows() -> tuple[list[str], dict[str, str]]:
    """The command that starts this system's Python, and what it needs in the environment."""
    wine = program("wine", "On Debian: apt-get install wine wine64")
    home = FOLDER / "windows"
    install_python(home, "win-64")
    # pip takes markers to mean the system that it runs on, so it misses what pytest and pandas need on Windows alone.
    install_packages(home / "Lib/site-packages", ["win_amd64"], "colorama", "tzdata")
    return [wine, str(home / "python.exe")], {
        "WINEPREFIX": str(FOLDER / "wine"),
        "WINEDEBUG": "-all",
        # Wine's own C runtime lacks functions that NumPy calls, and its WMI some that `platform` does. Nothing needs
        # .NET or a browser, and a crash must not wait in a debugger.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;wbemprox,mscoree,mshtml,winedbg.exe=",
        "PYTHONPATH": f"Z:{ROOT / 'src'}",
        "WINEPATH": f"Z:{home / 'Library/bin'}",
    }


def arm64() -> tuple[list[str], dict[str, str]]:
    qemu = program("qemu-aarch64-static", "On Debian: apt-get install qemu-user-static")
    home = FOLDER / "arm64"
    install_python(home, "linux-aarch64", f"sysroot_linux-aarch64={GLIBC}", "libstdcxx")
    platforms = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, int(GLIBC[2:]) + 1))]
    install_packages(home / f"lib/python{PYTHON}/site-packages", platforms)
    # Python takes this script to be its executable, so the processes that tests start are emulated too.
    script, system = home / "bin/emulated", home / "aarch64-conda-linux-gnu/sysroot"
    words = shlex.join(map(str, [qemu, "-cpu", "neoverse-n1", "-L", system, "-0", script, home / "bin/python"]))
    script.write_text(f'#!/bin/sh\nexec {words} "$@"\n', encoding="utf-8")
    script.chmod(0o755)
    return [str(script)], {"PYTHONPATH": str(ROOT / "src")}


def main(arguments: list[str]) -> int:
    systems = {"windows": windows, "arm64": arm64}
    chosen = [arguments.pop(0)] if arguments and arguments[0] in systems else list(systems)
    failed = []
    for name in chosen:
        print(f"== {name}", flush=True)
        python, needed = systems[name]()
        command = [*python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *(arguments or TESTS)]
        # pip cannot compile for another Python, and without bytecode each emulated process is slow to start.
        environment = os.environ | needed | {"PYTHONDONTWRITEBYTECODE": ""}
        # Wine's Python cannot start with its output redirected to a file, so it gets a pipe.
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=ROOT, env=environment, **streams) as tests:
            for line in tests.stdout:
                print(line.decode(errors="replace").rstrip(), flush=True)
        if tests.returncode:
            failed.append(name)
    print(f"Failed on {' and '.join(failed)}." if failed else f"Passed on {' and '.join(chosen)}.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
