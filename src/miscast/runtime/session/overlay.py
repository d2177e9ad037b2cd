"""Makes Python run and show patched source in place of the files on disk, which stay as they are."""

import io
import linecache
import os
import tokenize
from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import IO, Any

import wrapt


def install(sources: dict[str, bytes]) -> None:
    """`sources` maps real paths to content."""
    open_code, open_text = io.open_code, tokenize.open
    get_code, get_data = SourceFileLoader.get_code, SourceFileLoader.get_data

    def patched(path: Any) -> bytes | None:
        return None if isinstance(path, int) else sources.get(os.path.realpath(os.fsdecode(path)))

    def open_patched_code(path: str) -> IO[bytes]:
        source = patched(path)
        return open_code(path) if source is None else io.BytesIO(source)

    def open_patched_text(filename: Any) -> IO[str]:
        source = patched(filename)
        if source is None:
            return open_text(filename)
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
        return io.TextIOWrapper(io.BytesIO(source), encoding)

    def get_patched_data(loader: SourceFileLoader, path: str) -> bytes:
        source = patched(path)
        return get_data(loader, path) if source is None else source

    def get_patched_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        # Goes round the bytecode cache, which must neither supply the old code nor receive the new.
        source = patched(loader.path)
        return get_code(loader, fullname) if source is None else loader.source_to_code(source, loader.path)

    replacements: list[tuple[object, str, object]] = [
        (io, "open_code", open_patched_code),  # scripts, and runpy in spawned children
        (tokenize, "open", open_patched_text),  # linecache, and so inspect and traceback
        (SourceFileLoader, "get_data", get_patched_data),
        (SourceFileLoader, "get_code", get_patched_code),
    ]
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)
    linecache.clearcache()
    wrapt.register_post_import_hook(partial(_patch_pytest_loader, patched), "_pytest.assertion.rewrite")


def _patch_pytest_loader(patched: Callable[[str], bytes | None], rewrite: ModuleType) -> None:
    """pytest reads test modules itself and caches their code. A patched one runs with Python's plain `assert`."""
    loader = rewrite.AssertionRewritingHook
    exec_module = loader.exec_module

    def exec_patched_module(hook: object, module: Any) -> None:
        source = patched(module.__spec__.origin)
        if source is None:
            exec_module(hook, module)
        else:
            exec(compile(source, module.__spec__.origin, "exec", dont_inherit=True), vars(module))

    loader.exec_module = exec_patched_module
