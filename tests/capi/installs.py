"""Installed copies of libgla, and the clients that are built on them."""

from tests.capi.builds import STRICT_C99, run


def install(build, folder):
    """Installs, and then moves, as a package is. Returns the prefix."""
    run("cmake", "--install", build, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "prefix")


def libraries_of(prefix):
    return next(prefix.rglob("libgla.so.1")).parent


def build_with_pkg_config(prefix, source, program):
    search = {"PKG_CONFIG_LIBDIR": libraries_of(prefix) / "pkgconfig"}
    flags = run("pkg-config", "--cflags", "--libs", "gla", **search).stdout.split()
    run("cc", *STRICT_C99, source, *flags, "-o", program)
    return program
