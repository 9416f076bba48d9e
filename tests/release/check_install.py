"""Each way to install works away from the checkout, in an environment that holds nothing else."""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

import manual

CLEAN = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}


def run(*command, cwd=None, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=CLEAN | variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tool(*arguments, **options):
    return run(sys.executable, "-m", *arguments, **options)


def files_in(repository):
    listing = run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=repository
    )
    return {name for name in listing.split("\0") if (repository / name).is_file()}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, with its uncommitted changes and without anything built, as a commit."""
    copy = tmp_path_factory.mktemp("repository")
    for name in files_in(manual.ROOT):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(manual.ROOT / name, copy / name)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=check", "-c", "user.email=", "commit", "-m", "Copy", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def dist(repository):
    tool("build", cwd=repository)  # the sdist, and then the wheel from the sdist
    return repository / "dist"


@pytest.fixture
def sdist(dist):
    (path,) = dist.glob("*.tar.gz")
    return path


@pytest.fixture
def wheel(dist):
    (path,) = dist.glob("*.whl")
    return path


@pytest.fixture
def try_out(tmp_path):
    """Installs into a new environment, and runs the README's first example there."""

    def try_out(*requirement, **variables):
        venv.create(tmp_path / "env", symlinks=True)
        python = tmp_path / "env" / "bin" / "python"
        pip = ["pip", "--python", python]
        tool(*pip, "install", *requirement, cwd=tmp_path, **variables)
        (installed,) = tool(*pip, "list", "--format=freeze", cwd=tmp_path).split()
        assert installed.startswith("elastic-worker-pool==")

        _, example = manual.python_blocks(manual.read(manual.ROOT / "README.md"))[0]
        script = tmp_path / "example.py"
        script.write_text(f"{example}\nimport ewp\nprint(ewp.__file__)\n", encoding="utf-8")
        output = run(python, "-W", "error", script, cwd=tmp_path, **variables)
        assert Path(output.splitlines()[-1]).is_relative_to(tmp_path / "env")

    return try_out


def test_from_the_wheel_with_no_compiler(try_out, wheel):
    try_out("--no-index", wheel, PATH="")


def test_from_the_sdist(try_out, sdist):
    try_out(sdist)


def test_from_a_git_url(try_out, repository):
    try_out(f"git+{repository.as_uri()}")


def test_the_metadata_is_fit_to_upload(sdist, wheel):
    assert tool("twine", "--no-color", "check", "--strict", sdist, wheel).count("PASSED") == 2


def test_the_wheel_holds_the_whole_package_and_no_engine_source(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    (core,) = [name for name in packed if name.endswith(".so")]
    sources = {
        name.removeprefix("src/") for name in files_in(repository) if name.startswith("src/")
    }
    engine = {name for name in sources if name.startswith(("ewp/_engine/", "ewp/_core.pyx"))}
    assert packed == sources - engine | {core}
    assert {"ewp/py.typed", "ewp/_core.pyi", "ewp/dashboard/static/index.html"} <= packed


def test_the_sdist_holds_what_builds_and_tests_a_wheel(sdist, repository):
    with tarfile.open(sdist) as archive:
        packed = {entry.name.partition("/")[2] for entry in archive if entry.isfile()}
    sources = files_in(repository)
    assert {name for name in sources - packed if not name.startswith(".")} == set()
    assert {name for name in packed - sources if ".egg-info/" not in name} == {
        "PKG-INFO",
        "setup.cfg",
    }


@pytest.mark.skipif(sys.platform != "linux", reason="auditwheel reads ELF files")
def test_the_wheel_needs_only_libraries_that_manylinux_allows(wheel, tmp_path):
    patchelf_on_path = f"{Path(sys.executable).parent}{os.pathsep}{CLEAN['PATH']}"
    tool("auditwheel", "repair", "--wheel-dir", tmp_path, wheel, PATH=patchelf_on_path)
    (repaired,) = tmp_path.glob("*manylinux*.whl")
    with zipfile.ZipFile(repaired) as archive:
        assert [name for name in archive.namelist() if ".libs/" in name] == []
