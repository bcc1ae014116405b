"""Builds the native kernels. Everything else about the package is in pyproject.toml."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("gla/kernels")


class BuildInParallel(build_ext):
    """setuptools compiles an extension's sources one by one, and a newcomer waits for them."""

    def build_extension(self, extension):
        compile_all = self.compiler.compile

        def compile_each(sources, **options):
            with ThreadPoolExecutor(4) as pool:
                return list(pool.map(lambda source: compile_all([source], **options)[0], sources))

        self.compiler.compile = compile_each
        super().build_extension(extension)


setup(
    cmdclass={"build_ext": BuildInParallel},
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
