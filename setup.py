"""Builds the compiled core. Everything else is in pyproject.toml."""

import sys
import sysconfig
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

macros: list[tuple[str, str | None]] = []
if sys.platform == "win32" and sysconfig.get_config_var("Py_GIL_DISABLED"):
    macros.append(("Py_GIL_DISABLED", "1"))  # pyconfig.h does not say so on Windows

flags = [] if sys.platform == "win32" else ["-std=c++17", "-O2", "-g0"]
if sys.platform == "linux":
    flags.append("-fno-plt")  # a job makes many short calls into the interpreter

core = Extension(
    "ewp._core",
    ["src/ewp/_core.pyx"],
    include_dirs=["src/ewp/_engine"],
    depends=sorted(glob("src/ewp/_engine/*.h")),
    define_macros=macros,
    extra_compile_args=flags,
)

setup(ext_modules=cythonize([core], build_dir="build"))
