"""cibuildwheel would build a wheel for every supported interpreter and platform, and no other."""

import subprocess
import sys

import pytest

from manual import ROOT

PYTHONS = ["cp314", "cp314t", "cp315", "cp315t"]


@pytest.mark.parametrize(
    ("system", "processor", "tags"),
    [
        ("linux", "x86_64", ["manylinux_x86_64", "musllinux_x86_64"]),
        ("linux", "aarch64", ["manylinux_aarch64", "musllinux_aarch64"]),
        ("macos", "x86_64", ["macosx_x86_64"]),
        ("macos", "arm64", ["macosx_arm64"]),
        ("windows", "AMD64", ["win_amd64"]),
        ("windows", "ARM64", ["win_arm64"]),
    ],
)
def test_the_list_of_builds(system, processor, tags):
    command = [sys.executable, "-m", "cibuildwheel", "--print-build-identifiers"]
    builds = subprocess.check_output(
        [*command, "--platform", system, "--archs", processor], cwd=ROOT, text=True
    )
    assert set(builds.split()) == {f"{python}-{tag}" for python in PYTHONS for tag in tags}
