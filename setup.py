"""Lists the packages and builds the compiled modules. Everything else is declared in pyproject.toml."""

import os
import shutil
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

INCLUDE = Path("build/include")
# No -march=native and no -ffast-math: wheels must be portable, and NaN must survive.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]


def extension(source: Path) -> Extension:
    return Extension(
        ".".join(("tapewatch", *source.with_suffix("").parts)),
        [source.as_posix()],
        include_dirs=[numpy.get_include(), (source.parent / "include").as_posix()],
        depends=[header.as_posix() for header in source.parent.rglob("*.h")],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=FLAGS,
        libraries=["m"],  # Unlinked, glibc gives the oldest and slowest version of each function.
    )


# Cython finds a module's declarations by its full name, which the folders here do not spell out.
for declarations in [*Path("monitoring").rglob("*.pxd"), *Path("runtime").rglob("*.pxd")]:
    staged = INCLUDE / "tapewatch" / declarations
    staged.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(declarations, staged)

sources = sorted(source for package in ("monitoring", "runtime") for source in Path(package).rglob("*.pyx"))
# `tapewatch` is a namespace package whose parts are the top-level folders, a layout that setuptools cannot discover.
parts = [marker.parent for marker in Path().glob("*/py.typed")]
setup(
    packages=[
        ".".join(("tapewatch", *init.parent.parts)) for part in parts for init in part.rglob("__init__.py")
    ],
    options={"build_ext": {"parallel": os.cpu_count()}},
    ext_modules=cythonize(
        [extension(source) for source in sources],
        build_dir="build/cython",
        include_path=[str(INCLUDE)],
        compiler_directives={"language_level": 3, "binding": False, "auto_pickle": False},
    ),
)
