"""Lets only those statements reach a database server that read. A database in a file is in the shadow."""

import re
import sys
from functools import cache
from types import ModuleType
from typing import Any

from miscast.frameworks.common.patches import Patches
from miscast.runtime.interpreter.hooks import Around, arguments_of, wrap_on_import
from miscast.runtime.uploads.refusal import withhold
from miscast.runtime.uploads.sockets import judged

_IN_A_FILE = ("sqlite", "duckdb")
_TEXT = r"""'(?:[^'\\]|\\.)*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/"""
_READING = (
    "select|with|values|table|show|describe|desc|explain|declare|fetch|move|close|use|set|reset"
    "|begin|start|commit|end|rollback|savepoint|release|copy .* to stdout"
)
# In a statement that begins as one that reads. `FOR UPDATE` only locks, and `insert(` is a function.
_WRITING = r"\binto\b|\bdelete from\b|(?<!\bfor )(?<!\bkey )\bupdate\b|\b(setval|nextval)\b|^set (global|persist)"


def install() -> None:
    Patches().when_imported("sqlalchemy", _guard_sqlalchemy)
    wrap_on_import("psycopg._cursor_base", "BaseCursor._convert_query", _psycopg_query)
    wrap_on_import("psycopg2", "connect", _psycopg2_connect)
    for module in ("pymysql.connections", "MySQLdb.connections"):
        wrap_on_import(module, "Connection.query", _mysql_query)
    # The drivers that are written in C are known by their files.
    wrap_on_import("sqlalchemy.engine.default", "DefaultDialect.connect", judged)
    wrap_on_import("psycopg.pq.pq_ctypes", "PGconn.connect_start PGconn.connect_poll", judged)
    wrap_on_import("pymysql.connections", "Connection.connect", judged)


def only_reads(statements: str) -> bool:
    for statement in re.sub(_TEXT, " ", statements, flags=re.DOTALL).lower().split(";"):
        words = " ".join(re.findall(r"\w+", statement))
        if words and (not re.match(rf"({_READING})\b", words) or re.search(_WRITING, words)):
            return False
    return True


def _judge(statements: str | bytes) -> None:
    if not only_reads(statements if isinstance(statements, str) else bytes(statements).decode("latin-1")):
        raise withhold("a statement that may change a database")


def _guard_sqlalchemy(sqlalchemy: ModuleType) -> None:
    def before(connection: Any, cursor: Any, statement: str, *_: Any) -> None:
        if connection.dialect.name not in _IN_A_FILE:
            _judge(statement)

    if hasattr(sqlalchemy, "event"):
        sqlalchemy.event.listen(sqlalchemy.engine.Engine, "before_cursor_execute", before)


def _mysql_query(send: Around, connection: Any, /, sql: Any, *args: Any, **kwargs: Any) -> Any:
    _judge(sql)
    return send(connection, sql, *args, **kwargs)


def _psycopg_query(convert: Around, /, *args: Any, **kwargs: Any) -> Any:
    converted = convert(*args, **kwargs)
    _judge(converted.query)
    return converted


def _psycopg2_connect(connect: Around, /, *args: Any, **kwargs: Any) -> Any:
    """Its classes are immutable, but it takes subclasses."""
    given = arguments_of(connect, *args, **kwargs)
    kind = _guarded_connection()
    if (own := given.get("connection_factory")) and own is not kind.__base__:
        if not isinstance(own, type):
            raise withhold("a connection of `psycopg2` whose factory is no class")
        kind = type(own.__name__, (own, kind), {})  # ours comes last, once the program's has chosen its cursor
    return connect(given.get("dsn"), kind, given.get("cursor_factory"), **given.get("kwargs", {}))


@cache
def _guarded_connection() -> type:
    plain = sys.modules["psycopg2.extensions"]

    def cursor(connection: Any, name: Any = None, cursor_factory: Any = None, *args: Any, **kwargs: Any) -> Any:
        kind = _guarded_cursor(cursor_factory or connection.cursor_factory or plain.cursor)
        return plain.connection.cursor(connection, name, kind, *args, **kwargs)

    return type("connection", (plain.connection,), {"cursor": cursor})


@cache
def _guarded_cursor(kind: Any) -> type:
    def guarded(name: str, keyword: str | None) -> Around:
        def method(cursor: Any, /, *args: Any, **kwargs: Any) -> Any:
            statement = (args[0] if args else kwargs.get(keyword, "")) if keyword else name
            _judge(statement.as_string(cursor) if hasattr(statement, "as_string") else statement)
            return getattr(kind, name)(cursor, *args, **kwargs)

        return method

    keywords = {"execute": "query", "executemany": "query", "copy_expert": "sql", "copy_from": None, "callproc": None}
    return type(kind.__name__, (kind,), {name: guarded(name, keyword) for name, keyword in keywords.items()})
