"""What pyproject.toml cannot say: the compiled kernels, and `rules/` shipped as `egopt.rules`."""

import os
import shlex
import subprocess
import sys
import sysconfig

from Cython.Build import cythonize
from setuptools import Extension, find_namespace_packages, find_packages, setup
from setuptools.command.build_ext import build_ext

# Cython's support code is compiled once, in this module, and not again in each kernel.
SHARED = "egopt._cython"
CORES = min(os.cpu_count() or 1, 8)


def require_compiler():
    compiler = shlex.split(os.environ.get("CXX") or sysconfig.get_config_var("CXX") or "c++")
    command = [*compiler, "-E", "-x", "c++", f"-I{sysconfig.get_path('include')}", "-"]
    source = b"#include <Python.h>\n#include <vector>\n"
    try:
        subprocess.run(command, input=source, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        sys.exit(
            f"error: egopt needs a C++ compiler and Python's headers, and {compiler[0]} cannot "
            "compile with them. On Debian or Ubuntu: apt install g++ python3-dev"
        )


class Kernels(build_ext):
    def build_extensions(self):
        self.parallel = CORES  # As an option of setup(), it does not reach an editable install.
        super().build_extensions()

    def build_extension(self, extension):
        # scripts/install shows this line.
        number = self.extensions.index(extension) + 1
        sys.stdout.write(f"compiling {number} of {len(self.extensions)}\n")
        sys.stdout.flush()
        if self.compiler.compiler_type == "unix":
            extension.extra_compile_args = [*extension.extra_compile_args, "-g0"]
        super().build_extension(extension)


if __name__ == "__main__":
    if os.name == "posix" and "sdist" not in sys.argv:
        require_compiler()
    rule_folders = find_namespace_packages("rules", exclude=["*__pycache__*"])
    setup(
        packages=[
            *find_packages(include=["egopt*"]),
            "egopt.rules",
            *(f"egopt.rules.{name}" for name in rule_folders),
        ],
        package_dir={"egopt": "egopt", "egopt.rules": "rules"},
        ext_modules=cythonize(
            [Extension(SHARED, ["egopt/_cython.c"]), Extension("*", ["egopt/**/*.pyx"])],
            build_dir="build",
            language_level=3,
            nthreads=CORES,
            shared_utility_qualified_name=SHARED,
        ),
        cmdclass={"build_ext": Kernels},
    )
