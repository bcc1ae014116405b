"""Which files a command may replace, and replacing them so that nothing is lost."""

import contextlib
import errno
import fcntl
import hashlib
import mimetypes
import os
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from gla.core.photo_formats import SIGNATURE_BYTES, format_of
from gla.errors import GlaError

_DESCRIPTOR_FOLDERS = ("/dev", "/dev/fd", "/proc/self/fd")


def is_stream(path: Path) -> bool:
    """A pipe or a device. /dev/stdout is one even when the shell sends it to a file."""
    if not path.exists() or path.is_dir():
        return False
    return not path.is_file() or os.path.dirname(os.path.abspath(path)) in _DESCRIPTOR_FOLDERS


def is_read_only(path: Path) -> bool:
    """The mode counts for root too, though root could write the file."""
    return path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def refuse_inputs(output: Path, inputs: Iterable[object], contents: Collection[str] = ()) -> None:
    """Refuse to replace one of `inputs`, under any name. Those that are no paths are ignored.

    If `output` is a folder, `contents` are the names that will be written in it.
    """
    replaced = [file for file in (output, *(output / name for name in contents)) if file.is_file()]
    if not replaced:
        return
    for given in inputs:
        if not isinstance(given, str | os.PathLike) or not os.path.exists(given):
            continue
        if any(path.samefile(given) for path in (output, *replaced)):
            raise GlaError(f"writing {output} would overwrite an input, {given}; name another")


def check_output_file(path: Path, *, force: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse a file that the user named and that may not be replaced. An empty one may be."""
    if path.is_dir():
        raise GlaError(f"{path} is a folder; name a file")
    if is_stream(path) or not path.exists():
        return
    refuse_inputs(path, inputs)
    if _is_photo(path):
        raise GlaError(f"{path} is a photo, so it is never overwritten; name another file")
    if is_read_only(path):
        raise GlaError(f"{path} is read-only; name another file, or make it writable")
    if path.stat().st_size and not force:
        raise GlaError(f"{path} already exists; pass --force to replace it")


def check_target(target: Path, *, force: bool, kind: str, contents: Collection[str]) -> None:
    """Refuse, before the work, a folder in which the files `contents` may not be written."""
    nearest = next(path for path in (target, *target.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise GlaError(f"{nearest} is a file, and a {kind} is a folder")
    if not os.access(nearest, os.W_OK):
        raise GlaError(f"the folder {nearest} is not writable; name another for the {kind}")
    for name in contents:
        check_output_file(target / name, force=force)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield an empty file, which becomes `path` as `put_in_place` says if the block succeeds.

    Writers of one path take turns, so the block may read the old file to write the new one.
    A read-only file raises PermissionError, and a stream is simply written.
    """
    if is_stream(path):
        with path.open("ab") as stream:
            yield stream
        return
    if is_read_only(path):
        raise PermissionError(errno.EACCES, "it is read-only", str(path))
    path = path.resolve()
    with _locked_partial_file(path) as (partial, file):
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            partial.unlink()
            raise
        try:
            put_in_place(partial, path)
        except OSError as error:
            kept = partial.rename(partial.with_name(_finished_name(path)))
            why = f"{error.strerror}; the result is in {kept}"
            raise OSError(error.errno, why, str(path)) from error


def put_in_place(new: Path, path: Path) -> None:
    """Rename the synced file `new` to `path`, with the old file's owner, mode and attributes.

    A mount point, or a file that belongs to someone else, cannot be replaced so. It is written
    over instead, which is not atomic, and `new` stays until that has succeeded.
    """
    status = new.stat()
    times = (status.st_atime_ns, status.st_mtime_ns)
    try:
        if path.exists():
            if ((old := path.stat()).st_uid, old.st_gid) != (status.st_uid, status.st_gid):
                os.chown(new, old.st_uid, old.st_gid)
            with contextlib.suppress(OSError):  # the file system has no modes
                shutil.copystat(path, new)
            os.utime(new, ns=times)
        new.replace(path)
    except OSError:
        with new.open("rb") as source, path.open("r+b") as file:
            shutil.copyfileobj(source, file)
            file.truncate()
            os.fsync(file.fileno())
        with contextlib.suppress(PermissionError):  # only its owner may set a file's times
            os.utime(path, ns=times)
        new.unlink()


@contextlib.contextmanager
def staged_folder(
    target: Path, *, contents: Collection[str] = (), force: bool = True
) -> Iterator[Path]:
    """Yield a new folder, whose files become those of `target` only if the block succeeds.

    A `target` that exists stays, with its other files. Those of `contents` are replaced in that
    order, or deleted if they were not written. The file with the others' checksums must come
    first, so that no reader accepts a mixture. If this fails, the error says where the result is.
    """
    target = target.resolve()
    with _locked_partial_folder(target) as staging:
        yield staging
        # Under this name it is not deleted: neither by an error, nor by a later run after a kill.
        finished = staging.rename(staging.with_name(_finished_name(target)))
    try:
        for file in finished.iterdir():
            with _opened(file, os.O_RDONLY) as descriptor:
                os.fsync(descriptor)
        if target.exists():
            _move_files(finished, target, contents, force)
        else:
            finished.rename(target)
    except (OSError, GlaError) as error:
        raise GlaError(f"cannot finish {target}: {error}; the result is in {finished}") from error


def _move_files(finished: Path, target: Path, contents: Collection[str], force: bool) -> None:
    new = sorted(os.listdir(finished))
    names = dict.fromkeys([*contents, *new])
    check_target(target, force=force, kind="result", contents=names)
    for name in names.keys() - new:
        (target / name).unlink(missing_ok=True)
    for name in names:
        if name in new:
            put_in_place(finished / name, target / name)
    finished.rmdir()


def _is_photo(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(SIGNATURE_BYTES)
    kind = mimetypes.guess_type(path)[0] or ""
    is_named_so = kind.startswith("image/") and kind != "image/svg+xml"
    return bool(start and (is_named_so or format_of(start)))


@contextlib.contextmanager
def _locked_partial_file(path: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Its name is the same in every run, so the next one takes over what a kill left."""
    partial = path.with_name(_partial_name(path))
    mode = path.stat().st_mode & 0o666 | 0o600 if path.exists() else 0o666
    while True:
        try:
            descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)
        except OSError as error:
            if not path.exists() or error.errno not in (errno.EACCES, errno.EROFS):
                raise OSError(error.errno, error.strerror, str(path)) from error
            descriptor, name = tempfile.mkstemp()  # the file is writable, and its folder is not
            partial = Path(name)
        with open(descriptor, "wb") as file:
            if _lock(descriptor, partial):
                file.truncate()
                yield partial, file
                return


@contextlib.contextmanager
def _locked_partial_folder(target: Path) -> Iterator[Path]:
    """A lock ends with its process, so an unlocked folder is a dead run's, and is removed."""
    name = _partial_name(target)
    for folder in (*target.glob(f"{name}-*"), *target.parent.glob(f"{name}-*")):
        with contextlib.suppress(OSError), _opened(folder, os.O_DIRECTORY) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
    parent = target if target.is_dir() else target.parent
    with contextlib.ExitStack() as stack:
        is_locked = False
        while not is_locked:  # another run may remove it first
            folder = parent / f"{name}-{uuid.uuid4().hex[:8]}"
            folder.mkdir(parents=True)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            with contextlib.suppress(FileNotFoundError):
                is_locked = _lock(stack.enter_context(_opened(folder, os.O_DIRECTORY)), folder)
        yield folder


def _lock(descriptor: int, path: Path) -> bool:
    """Wait for the lock. False if `path` was renamed or removed meanwhile."""
    with contextlib.suppress(OSError):  # some network file systems have no locks
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _partial_name(path: Path) -> str:
    # A checksum of the name, since that may already be as long as the file system allows.
    return f".gla-partial-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}"


def _finished_name(path: Path) -> str:
    return f"{path.name[:56]}.finished-{uuid.uuid4().hex[:8]}"
