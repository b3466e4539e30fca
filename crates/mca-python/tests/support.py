import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "debug")
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def missing(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"SKIPPED: needs {what}")


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or missing(name)


def run(*words, env=None, code=0, timeout=280, **options):
    """Its output, stderr included."""
    done = subprocess.run(
        [str(word) for word in words],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
        **options,
    )
    assert done.returncode == code, done.stdout
    return done.stdout


def python(source, **options):
    source = "import mca_transport as mca\n" + textwrap.dedent(source)
    return run(sys.executable, "-W", "error", "-c", source, timeout=25, **options)


def mpirun(*words, **options):
    launcher = [program("mpirun"), "--allow-run-as-root", "--oversubscribe"]
    return run(*launcher, *words, **options)


def assert_greeted(output, size):
    greetings = sorted(re.findall(r'^rank (\d) got "hello from rank (\d)"', output, re.MULTILINE))
    assert greetings == [(str(rank), str((rank - 1) % size)) for rank in range(size)], output


def examples_in(page):
    """Its whole programs. A fragment has a comment before it."""
    return re.findall(r"(?<!-->\n)```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
