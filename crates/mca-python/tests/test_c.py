"""libmca, as built for the other tests."""

import sys

import pytest
from support import BUILT, ROOT, STRICT, assert_greeted, mpirun, program, run

C = ROOT / "crates/mca-c"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    (folder / "libmca.so.0").symlink_to(BUILT / "libmca.so")

    def build(source):
        headers = [f"-I{C}/include", f"-I{ROOT}/crates/mca-abi/include"]
        library = [folder / "libmca.so.0", f"-Wl,-rpath,{folder}"]
        run("cc", "-std=c99", "-g", *STRICT, *headers, source, *library, "-o", folder / source.stem)
        return folder / source.stem

    return build


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("checker", [None, pytest.param("valgrind", marks=pytest.mark.slow)])
def test_every_call_rightly_and_wrongly(build, tmp_path, transport, checker):
    key = tmp_path / "key"
    key.write_bytes(bytes(range(32, 64)))
    key.chmod(0o600)
    under = [program(checker), "-q", "--error-exitcode=9", "--leak-check=full"] if checker else []
    # One of hwloc's own plugins leaks, and valgrind does not know all of tcp's ioctls.
    env = {"MCA_transport": transport, "HWLOC_PLUGINS_PATH": "", "VALGRIND_OPTS": "--sim-hints=lax-ioctls"}
    assert run(*under, build(C / "tests/api.c"), key, env=env) == ""


def test_the_first_programs_in_rust_c_and_python_make_one_job(build):
    in_c, in_python = build(C / "examples/hello.c"), ROOT / "crates/mca-python/examples/hello.py"
    ranks = ["-n", 1, BUILT / "examples/hello", ":", "-n", 1, in_c, ":", "-n", 1, sys.executable, in_python]
    assert_greeted(mpirun(*ranks), 3)
