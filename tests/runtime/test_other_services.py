"""A trial writes nothing by mail, FTP, SFTP or SQL. No client here is connected: the refusal comes first."""

from importlib.util import find_spec
from textwrap import dedent

import pytest

from miscast.runtime.uploads.sql import only_reads


@pytest.fixture
def trial(bare_miscast, write):
    def trial(needs, program):
        if not find_spec(needs):
            pytest.skip(f"{needs} is not installed")
        write("train.py", f"import {needs}\n{dedent(program)}\nprint('trained')")
        outcome = bare_miscast("run", "--max-batches", "1", "train.py")
        assert outcome.status == 0, outcome.stderr
        return outcome.stdout, [entry["message"].partition(",")[0] for entry in outcome.report["unchecked"]]

    return trial


@pytest.mark.parametrize(
    ("module", "call", "what"),
    [
        ("smtplib", "smtplib.SMTP().sendmail('me', 'you', 'done')", "a mail"),
        ("ftplib", "ftplib.FTP().storbinary('STOR best.pt', open(__file__, 'rb'))", "a write over FTP"),
        ("paramiko", "paramiko.SFTPClient.put(None, __file__, 'best.pt')", "a write over SFTP"),
        ("paramiko", "paramiko.SSHClient().exec_command('rm best.pt')", "a command over SSH"),
        (
            "pymongo",
            "pymongo.MongoClient('%2Fabsent.sock', connect=False).db.runs.insert_one({})",
            "a write to MongoDB",
        ),
    ],
)
def test_a_write_whose_result_is_ignored_is_skipped(trial, module, call, what):
    assert trial(module, call) == ("trained\n", [f"{what} was not sent"])


def test_a_statement_that_writes_stops_the_trial(trial):
    program = "pymysql.connect(defer_connect=True).cursor().execute('delete from runs')"
    assert trial("pymysql", program) == ("", ["a statement that may change a database was not sent"])


def test_a_database_in_a_file_is_written(trial):
    program = "sqlalchemy.create_engine('sqlite:///runs.db').connect().exec_driver_sql('create table runs (loss)')"
    assert trial("sqlalchemy", program) == ("trained\n", [])


def test_psycopg_still_converts_each_query_where_it_is_judged():
    assert pytest.importorskip("psycopg._cursor_base").BaseCursor._convert_query


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT last_update, 'it''s; delete from x', \"update\" FROM runs -- insert into\n WHERE id = %s FOR UPDATE;",
        "/* report */ (select 1) union (select 2)",
        "with best as (select 1) select * from best",
        "BEGIN; SET NAMES utf8; SHOW TABLES; COMMIT",
        "copy (select * from runs) to stdout with csv",
    ],
)
def test_statements_that_only_read(statement):
    assert only_reads(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO runs VALUES (1)",
        "select 1; drop table runs",
        "with old as (delete from runs returning *) select * from old",
        "with best as (select 1) update runs set loss = 0",
        "explain analyze insert into runs values (1)",
        "select * into backup from runs",
        "copy runs from stdin",
        "call cleanup()",
    ],
)
def test_statements_that_may_write(statement):
    assert not only_reads(statement)
