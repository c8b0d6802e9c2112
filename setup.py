"""What pyproject.toml cannot say: the compiled kernels, and `rules/` shipped as `egopt.rules`."""

from Cython.Build import cythonize
from setuptools import find_namespace_packages, find_packages, setup

rule_folders = find_namespace_packages("rules", exclude=["*__pycache__*"])

setup(
    packages=[
        *find_packages(include=["egopt*"]),
        "egopt.rules",
        *(f"egopt.rules.{name}" for name in rule_folders),
    ],
    package_dir={"egopt": "egopt", "egopt.rules": "rules"},
    ext_modules=cythonize("egopt/**/*.pyx", build_dir="build", language_level=3),
)
