"""Stores that are cheap to open."""

from contextlib import contextmanager
from functools import partial

import pytest
import sqlalchemy
from sqlalchemy.dialects import sqlite

from mcl_actions.store import database, sql


class _CompiledStatements(dict):
    """SQLAlchemy's keys begin with one engine's dialect. Here any of the same name will do."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


@contextmanager
def cheap_stores():
    """No test cuts the power, and a short test would spend half its time compiling the store's SQL again."""
    options = {"compiled_cache": _CompiledStatements()}
    compiled, dialect = sql._compiled, sqlite.pysqlite.dialect(dbapi=sqlite.pysqlite.dialect.import_dbapi())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            sqlalchemy, "create_engine", partial(sqlalchemy.create_engine, execution_options=options)
        )
        patch.setattr(sql, "_compiled", lambda _, *statement: compiled(dialect, *statement))
        patch.setattr(database, "_SQLITE_PRAGMAS", database._SQLITE_PRAGMAS + "PRAGMA synchronous=OFF")
        yield
