"""The disk cache of compiled code.

An entry is named by a hash of everything that went into it and is replaced atomically, so neither an
edit nor a race between processes can yield the wrong kernel. A damaged entry is compiled again.
"""

import contextlib
import hashlib
import os
import pkgutil
from collections.abc import Callable, Iterator
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Bytecode and the layout of objects differ between versions of Python, and between builds of one.
_INTERPRETER = EXTENSION_SUFFIXES[0]


def directory() -> Path | None:
    """None for a user who has no home."""
    if chosen := os.environ.get("OPSMITH_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    base = base or os.path.expanduser("~/.cache")
    return None if base.startswith("~") else Path(base, "opsmith")


class Entry:
    """The `repr` of `key` must say everything that its bytes depend on."""

    def __init__(self, name: str, key: object) -> None:
        self._digest = hashlib.sha256(repr((_INTERPRETER, key)).encode()).digest()
        self._path = (folder := directory()) and folder / f"{name[:60]}-{self._digest.hex()[:40]}"

    def read(self) -> bytes | None:
        with contextlib.suppress(OSError):
            stored = self._path.read_bytes() if self._path else b""
            if stored[:_CHECKSUM_BYTES] == self._checksum(stored[_CHECKSUM_BYTES:]):
                return stored[_CHECKSUM_BYTES:]
        return None

    def write(self, payload: bytes) -> None:
        """Without a writable cache every process compiles for itself."""
        if self._path:
            with contextlib.suppress(OSError):
                _replace(self._path, self._checksum(payload) + payload)

    def _checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._digest + payload).digest()


def cached(name: str, key: object, build: Callable[[], bytes]) -> bytes:
    """The bytes that `build` makes, now or earlier."""
    entry = Entry(name, key)
    if (payload := entry.read()) is None:
        entry.write(payload := build())
    return payload


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not by `tempfile`: on Windows it tries for hours in a folder that may not be written.
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def source_digest(folder: Path, *names: str) -> str:
    """A hash of these modules of a package, or of all within it. They may be zipped or bytecode."""
    finder: Any = pkgutil.get_importer(str(folder))
    listed = [] if names else list(pkgutil.iter_modules([str(folder)]))
    names = names or tuple(module.name for module in listed)
    if not names:
        raise ImportError(f"cannot read the modules in {folder}, so cannot tell whether kernels are stale")
    sources = [spec.loader.get_data(spec.origin) for spec in map(finder.find_spec, names)]
    sources += [source_digest(folder / module.name).encode() for module in listed if module.ispkg]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


@cache
def function_digest(function: Callable[..., object]) -> str:
    """A hash of what a loaded function does, whatever its file now holds or its package is called."""
    return hashlib.sha256(repr(list(_describe(function.__code__, function))).encode()).hexdigest()


def _describe(code: CodeType, function: Callable[..., object]) -> Iterator[object]:
    yield code.co_code, code.co_argcount, code.co_names
    for constant in code.co_consts:
        yield list(_describe(constant, function)) if isinstance(constant, CodeType) else constant
    for name in code.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, FunctionType) and value is not function:
            yield function_digest(value)
        elif isinstance(value, int | float | str | tuple):
            yield value


@cache
def installed_version(package: str) -> str:
    """Tells one release of a package from another without the cost of importing it."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return ""
    return source_digest(Path(spec.origin).parent, "_version")
