"""What users install, used from outside the checkout."""

import shlex
import shutil
import sys
import zipfile

import pytest
from support import BUILT, ROOT, STRICT, assert_greeted, examples_in, mpirun, program, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

HELLO = ROOT / "crates/mca-c/examples/hello.c"
#: Unoptimized builds, in a folder where they do not undo the other tests'.
FOR_WHEELS = {"CARGO_TARGET_DIR": str(BUILT.parent / "wheel"), "MATURIN_PEP517_ARGS": "--profile dev"}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(ROOT / "scripts/install", "--prefix", "first place", "--debug", cwd=folder, timeout=1100)
    return (folder / "first place").rename(folder / "moved")


def flags(prefix, *options):
    found = run("pkg-config", *options, "mca", env={"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"})
    return shlex.split(found)


@pytest.mark.parametrize("compiler", [["cc", "-std=c99"], ["c++", "-x", "c++"]])
def test_hello_builds_from_the_prefix_and_runs_under_mpirun(prefix, tmp_path, compiler):
    run(*compiler, *STRICT, HELLO, *flags(prefix, "--cflags", "--libs"), "-o", tmp_path / "hello")
    assert "[libmca.so.0]" in run("readelf", "-d", tmp_path / "hello")
    assert_greeted(mpirun("-n", 3, tmp_path / "hello"), 3)


def test_cmake_links_either_library_and_the_static_one_has_its_plugins(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(hello C)
        find_package(mca 0.1 REQUIRED)
        add_executable(shared "{HELLO}")
        add_executable(whole "{HELLO}")
        target_link_libraries(shared mca::mca)
        target_link_libraries(whole mca::static)
    """)
    run(program("cmake"), "-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert "libmca" not in run("readelf", "-d", tmp_path / "whole")
    assert_greeted(mpirun("-n", 1, tmp_path / "shared", ":", "-n", 2, tmp_path / "whole"), 3)


def test_both_libraries_show_only_their_own_names(prefix):
    for library, table in (("libmca.so", "--dynamic"), ("libmca.a", "--extern-only")):
        names = run("nm", "--defined-only", "--just-symbols", table, prefix / "lib" / library).split()
        assert "mca_send" in names and [name for name in names if not name.startswith("mca_")] == []


@pytest.mark.parametrize("command", ["mca-info", "mca-perf"])
def test_each_command_has_its_man_page_and_completions(prefix, command):
    assert run(prefix / "bin" / command, "--version").startswith(command)
    assert "\\-\\-mca" in (prefix / f"share/man/man1/{command}.1").read_text()
    script = prefix / "share/bash-completion/completions" / command
    assert command in run("bash", "-c", 'source "$1" && complete -p', "bash", script)
    assert "--mca" in (prefix / f"share/zsh/site-functions/_{command}").read_text()
    assert "-l mca" in (prefix / f"share/fish/vendor_completions.d/{command}.fish").read_text()


def assert_works_once_installed(requirement, folder):
    run(sys.executable, "-m", "venv", folder / "venv")
    scripts = folder / "venv/bin"
    run(scripts / "pip", "install", "--no-cache-dir", requirement, env=FOR_WHEELS, cwd=folder, timeout=1100)
    assert_greeted(run(scripts / "python", "-c", examples_in("README.md")[0], cwd=folder), 1)
    assert "tcp" in run(scripts / "mca-info", "select", cwd=folder)
    assert "--help" in run(scripts / "mca-info", "nonsense", code=2)
    assert "all whole and in order" in run(scripts / "mca-perf", "--np", 2, "verify", "--size", "8,1m")


def test_the_wheel_is_abi3_and_typed_and_needs_no_system_package(tmp_path):
    manifest = ROOT / "crates/mca-python/Cargo.toml"
    run("maturin", "build", "--locked", "-m", manifest, "--out", tmp_path, env=FOR_WHEELS, timeout=1100)
    (wheel,) = tmp_path.glob("mca_transport-*-cp311-abi3-manylinux*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"mca_transport/py.typed", "mca_transport/_native.pyi"} <= set(archive.namelist())
        assert [name for name in archive.namelist() if ".so" in name] == ["mca_transport/_native.abi3.so"]
    assert_works_once_installed(wheel, tmp_path)


def test_pip_installs_it_from_git(tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns("target", ".git"))
    git = [program("git"), "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "all"]):
        run(*git, *words)
    assert_works_once_installed(f"git+file://{clone}#subdirectory=crates/mca-python", tmp_path)


def test_the_stubs_are_those_of_the_module(tmp_path):
    run(sys.executable, "-m", "mypy.stubtest", "mca_transport._native", cwd=tmp_path)
