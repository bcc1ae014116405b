"""Builds the native kernels. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

KERNELS = Path("gla/kernels")

setup(
    ext_modules=[
        # A plain shared library that ctypes loads; it never touches Python.
        Extension(
            "gla.kernels._native",
            sources=sorted(map(str, KERNELS.rglob("*.cpp"))),
            depends=sorted(map(str, KERNELS.rglob("*.h"))),
            language="c++",
            extra_compile_args=[
                "-std=c++17",
                "-O3",
                "-g0",
                "-Wall",
                "-Wextra",
                "-pthread",
                "-fvisibility=hidden",
                # Fusing at the compiler's whim would make a row's bits depend on its tile.
                "-ffp-contract=off",
                # Python's own flags make signed sums wrap, which slows the kernels' indexing.
                "-fno-wrapv",
            ],
            extra_link_args=["-pthread"],
            py_limited_api=True,
            # With no compiler the install goes on, and the runtime says that it decodes in ONNX.
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
