"""All that differs between Windows and POSIX systems: replacing and mapping open files, `fork`, clocks."""

import mmap
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from .arrays import Memory

Mode = Literal["rb", "xb"]

if sys.platform != "win32":
    import fcntl

    _NORESERVE = 0x4000 if sys.platform == "linux" else 0  # Python names MAP_NORESERVE only from 3.13

    thread_clock = time.thread_time  # for timing one thread's work, without what other programs took

    def open_movable(path: str | os.PathLike[str], mode: Mode = "rb") -> BinaryIO:
        """Open a file so that it can be renamed or replaced while it is open or mapped."""
        return Path(path).open(mode)

    def read_at(file: BinaryIO, buffer: memoryview, offset: int) -> int:
        """Fill `buffer` from this offset. Several threads may do so at once."""
        return os.preadv(file.fileno(), [buffer], offset)

    def change_time(path: str) -> int:
        """Moves on with every change to the file, even if its modification time is put back."""
        return Path(path).stat().st_ctime_ns

    def hold(file: BinaryIO) -> None:
        """Mark a file as in use until it is closed, or its process dies."""
        with suppress(OSError):  # where there are no locks, `remove_unheld` cannot lock either
            fcntl.flock(file, fcntl.LOCK_EX)

    def remove_unheld(path: Path) -> None:
        """Raises an `OSError` if the file is in use."""
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()

    def replace(source: Path, target: Path) -> None:
        """Rename `source`, which is named STEM-RANDOM.tmp. Whoever has the old `target` open keeps it."""
        source.replace(target)

    def private_memory(size: int) -> Memory:
        memory = Memory(-1, size, mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):  # Linux only; as NumPy does for large arrays
            memory.madvise(mmap.MADV_HUGEPAGE)
        return memory

    def address_space(size: int) -> mmap.mmap:
        """Zeros that take no memory while nobody reads them."""
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)

    def map_copy_on_write(file: BinaryIO, size: int) -> mmap.mmap:
        return mmap.mmap(file.fileno(), size, mmap.MAP_PRIVATE | _NORESERVE)

    def release_pages(region: mmap.mmap, start: int, size: int) -> None:
        """Give back the memory of pages whose content is not needed again."""
        region.madvise(mmap.MADV_DONTNEED, start, size)

    def at_fork(**hooks: Callable[[], object]) -> None:
        os.register_at_fork(**hooks)

else:
    import ctypes
    import msvcrt
    import stat
    import threading
    from ctypes import wintypes

    _GENERIC_READ = 0x80000000
    _GENERIC_WRITE = 0x40000000
    _SHARE_READ_WRITE_DELETE = 7
    _CREATE_NEW = 1
    _OPEN_EXISTING = 3
    _ATTRIBUTE_NORMAL = 0x80
    _BASIC_INFO = 0
    _PATIENCE_SECONDS = 2  # virus scanners and indexers hold a new file for a moment
    _RETRY_SECONDS = 0.02

    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _create_file = _kernel32.CreateFileW
    _create_file.restype = wintypes.HANDLE
    _create_file.argtypes = (
        *(wintypes.LPCWSTR, wintypes.DWORD, wintypes.DWORD, wintypes.LPVOID),
        *(wintypes.DWORD, wintypes.DWORD, wintypes.HANDLE),
    )
    _seeking = threading.Lock()

    thread_clock = time.perf_counter  # `thread_time` ticks only every 16 ms here

    def _descriptor(path: str, flags: int, sharing: int = _SHARE_READ_WRITE_DELETE) -> int:
        """As `os.open`, which does not allow renaming: for that, Windows wants FILE_SHARE_DELETE."""
        is_new = flags & os.O_CREAT
        access = _GENERIC_WRITE if is_new else _GENERIC_READ
        creation = _CREATE_NEW if is_new else _OPEN_EXISTING
        handle = _create_file(path, access, sharing, None, creation, _ATTRIBUTE_NORMAL, None)
        if handle == wintypes.HANDLE(-1).value:
            code = ctypes.get_last_error()
            raise OSError(None, ctypes.FormatError(code), path, code)
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)

    def open_movable(path: str | os.PathLike[str], mode: Mode = "rb") -> BinaryIO:
        return open(os.fspath(path), mode, opener=_descriptor)

    def read_at(file: BinaryIO, buffer: memoryview, offset: int) -> int:
        with _seeking:
            file.seek(offset)
            return file.readinto(buffer)

    def change_time(path: str) -> int:
        """`st_ctime` is the time of creation here."""
        info = (ctypes.c_int64 * 5)()  # FILE_BASIC_INFO: created, read, written, changed, attributes
        with open_movable(path) as file:
            handle = wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno()))
            if not _kernel32.GetFileInformationByHandleEx(handle, _BASIC_INFO, info, ctypes.sizeof(info)):
                raise ctypes.WinError(ctypes.get_last_error())
        return info[3]

    def hold(file: BinaryIO) -> None:
        """Being open is enough."""

    def remove_unheld(path: Path) -> None:
        os.close(_descriptor(str(path), os.O_RDONLY, sharing=0))  # fails if anyone has it open
        path.chmod(stat.S_IWRITE)
        path.unlink()

    def _replace_by_two_renames(source: Path, target: Path) -> None:
        aside = source.with_suffix(".old")
        target.rename(aside)
        try:
            source.replace(target)
        except BaseException:
            aside.rename(target)
            raise

    def replace(source: Path, target: Path) -> None:
        """Windows will not drop a file that is open or mapped, but lets it move aside until it is free."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            with suppress(PermissionError):
                source.replace(target)
                break
            with suppress(PermissionError, FileNotFoundError):
                _replace_by_two_renames(source, target)
                break
            if time.monotonic() > deadline:
                raise PermissionError(f"cannot replace {target}: another program has it open; close it there")
            time.sleep(_RETRY_SECONDS)
        stem = source.name.rpartition("-")[0]
        for old in source.parent.glob(f"{stem}-*.old"):
            with suppress(OSError):
                remove_unheld(old)

    def private_memory(size: int) -> Memory:
        return Memory(-1, size)

    def address_space(size: int) -> mmap.mmap:
        return mmap.mmap(-1, size, access=mmap.ACCESS_READ)

    def map_copy_on_write(file: BinaryIO, size: int) -> mmap.mmap:
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY)

    def release_pages(region: mmap.mmap, start: int, size: int) -> None:
        """Windows pages them out when it needs the memory."""

    def at_fork(**hooks: Callable[[], object]) -> None:
        """Windows cannot fork."""
