"""Stands in for `google.colab`, which works only with Colab's own page around it.

The cells' imports are rewritten, and `sys.modules` is left alone, so that code which asks whether it is in Colab still
hears that it is not.
"""

import ast
import os
from contextlib import nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from miscast.runtime.interpreter import tracebacks
from miscast.runtime.session import process

PACKAGE = "google.colab"
FOLDER = "/content"

_CATCH_A_MISSING_MODULE = frozenset({"BaseException", "Exception", "ImportError", "ModuleNotFoundError"})

_absent_mounts: list[str] = []
"""The folders where the notebook expects Google Drive, and which do not exist."""


def excuse_for(error: Exception, installing_cell: int | None) -> str | None:
    """Why the error comes of running the notebook here. `installing_cell` is the first whose install was skipped."""
    for link in tracebacks.chain(error):
        if isinstance(link, ModuleNotFoundError) and link.name:
            if link.name == PACKAGE:
                return f"`{PACKAGE}` works only in Colab"
            if installing_cell:
                return f"`{link.name}` is not installed, and the install in cell {installing_cell} was skipped"
        text = tracebacks.text_of(link)
        if any(folder in text or isinstance(link, FileNotFoundError) for folder in _absent_mounts):
            return "a file is missing, and Google Drive, which the notebook mounts, is only in Colab"
        if isinstance(link, OSError) and f"{FOLDER}/" in text and not os.path.isdir(FOLDER):
            return f"the notebook uses a file under {FOLDER}, a folder that is only in Colab"
        if not isinstance(link, OSError) and link.__cause__ is None:
            break  # what it was handling at the time is another matter
    return None


class Error(Exception):
    pass


class SecretNotFoundError(Error):
    pass


class NotebookAccessError(Exception):
    pass


def redirect_imports(tree: ast.Module) -> ast.Module:
    _Imports().visit(tree)
    return ast.fix_missing_locations(tree)


def lookup(name: str) -> Any:
    """`name` begins with `google.colab`."""
    return _STAND_INS.get(name.removeprefix(f"{PACKAGE}.")) or _Part(name)


def google() -> ModuleType:
    """What `import google.colab` binds. Other libraries share the package."""
    try:
        package = import_module("google")
    except ImportError:
        package = ModuleType("google")
    vars(package)["colab"] = _Part(PACKAGE)
    return package


class _Imports(ast.NodeTransformer):
    def visit_Try(self, node: ast.Try) -> ast.AST:
        """A notebook that expects the import to fail has a way of its own for other machines."""
        kinds = [handler.type or ast.Name("BaseException") for handler in node.handlers]
        names = {each.id for kind in kinds for each in ast.walk(kind) if isinstance(each, ast.Name)}
        if names.isdisjoint(_CATCH_A_MISSING_MODULE):
            return self.generic_visit(node)
        body, node.body = node.body, []
        self.generic_visit(node)
        node.body = body
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        return [ast.copy_location(self._import(alias), node) for alias in node.names]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        return [ast.copy_location(self._import_from(node, alias), node) for alias in node.names]

    def _import(self, alias: ast.alias) -> ast.stmt:
        if not _is_colabs(alias.name):
            return ast.Import([alias])
        return _binding(alias.asname, "lookup", alias.name) if alias.asname else _binding("google", "google")

    def _import_from(self, node: ast.ImportFrom, alias: ast.alias) -> ast.stmt:
        name = f"{node.module}.{alias.name}"
        if node.level or alias.name == "*" or not _is_colabs(name):
            return ast.ImportFrom(node.module, [alias], node.level)
        return _binding(alias.asname or alias.name, "lookup", name)


def _is_colabs(name: str) -> bool:
    return f"{name}.".startswith(f"{PACKAGE}.")


def _binding(variable: str, function: str, *arguments: str) -> ast.stmt:
    importing: list[ast.expr] = [ast.Constant(each) for each in (__name__, None, None, function)]
    module = ast.Call(ast.Name("__import__", ast.Load()), importing, [])
    value = ast.Call(ast.Attribute(module, function, ast.Load()), [*map(ast.Constant, arguments)], [])
    return ast.Assign([ast.Name(variable, ast.Store())], value)


class _Part:
    """A module, or a function that has no stand-in."""

    def __init__(self, name: str) -> None:
        self._name = name
        for path, stand_in in _STAND_INS.items():  # stored, so that `is_caught` can read an `except` that names one
            module, _, member = f"{PACKAGE}.{path}".rpartition(".")
            if module == name:
                setattr(self, member, stand_in)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_name":
            raise AttributeError(name)
        return vars(self).setdefault(name, _Part(f"{self._name}.{name}"))

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        message = f"`{self._name}` works only in Colab"
        _refuse(Error(message), message)


def _refuse(error: Exception, message: str) -> NoReturn:
    from miscast.source.frames import live_frames
    from miscast.source.handlers import is_caught

    if process.current and not is_caught(type(error), live_frames()):
        process.current.excuse(error, message)
    raise error


def _mount(mountpoint: str, *args: object, **kwargs: object) -> None:
    if not os.path.isdir(mountpoint):
        _absent_mounts.append(os.fspath(mountpoint))
        if process.current:
            process.current.notice("skipped `drive.mount`, since Google Drive is only in Colab")


def _secret(key: str) -> str:
    if key not in os.environ:
        advice = "set an environment variable of its name"
        _refuse(SecretNotFoundError(f"Secret {key} does not exist."), f"a secret of Colab's is missing; {advice}")
    return os.environ[key]


def _download(filename: str) -> None:
    if not os.path.exists(filename):
        raise FileNotFoundError(f"Cannot find file: {filename}")


def _nothing(*args: object, **kwargs: object) -> None:
    """It would act on the page, or on Colab's machine."""


def _block(*args: object, **kwargs: object) -> nullcontext[None]:
    return nullcontext()


_STAND_INS: dict[str, Any] = {
    "drive.mount": _mount,
    "userdata.get": _secret,
    "files.download": _download,
    "data_table.DataTable": lambda dataframe, *args, **kwargs: dataframe,
    "errors.Error": Error,
    "userdata.SecretNotFoundError": SecretNotFoundError,
    "userdata.NotebookAccessError": NotebookAccessError,
    **dict.fromkeys(("output.temporary", "output.use_tags", "output.redirect_to_element"), _block),
    **dict.fromkeys(
        (
            "auth.authenticate_user",
            "data_table.disable_dataframe_formatter",
            "data_table.enable_dataframe_formatter",
            "drive.flush_and_unmount",
            "files.view",
            "output.clear",
            "output.disable_custom_widget_manager",
            "output.enable_custom_widget_manager",
            "output.no_vertical_scroll",
            "output.register_callback",
            "output.serve_kernel_port_as_iframe",
            "output.serve_kernel_port_as_window",
            "patches.cv2_imshow",
            "patches.cv_imshow",
            "runtime.unassign",
        ),
        _nothing,
    ),
}
