"""Read an SQLite file into columns, quickly and without writing anything beside it."""

import os
import sqlite3
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import adbc_driver_manager
import adbc_driver_sqlite
import numpy as np
from arro3.core import Array, DataType, Table

from sidecar.report.model.trace import Ints

CHUNK_ROWS = 250_000  # This bounds the memory of rows that are read only to be filtered. Fewer fragment the heap.
WORKERS = min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, 8)
ERRORS = (sqlite3.Error, adbc_driver_manager.Error, OSError)


class Database:
    """Names of tables and columns come from our code alone, never from the file."""

    def __init__(self, path: Path) -> None:
        self._uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        self._connection = sqlite3.connect(self._uri, uri=True)
        self._connection.text_factory = lambda text: text.decode(errors="replace")

    def close(self) -> None:
        self._connection.close()

    def rows(self, query: str, *parameters: object) -> list[Any]:
        return self._connection.execute(query, parameters).fetchall()

    def columns(self, table: str) -> set[str]:
        """List a table's columns, or nothing if it is missing. nsys makes a table only when it has rows."""
        return {name for (name,) in self.rows("SELECT name FROM pragma_table_info(?)", table)}

    def select(self, table: str, wanted: str, rest: str = "") -> list[Any]:
        """Read the rows of a small table. A column that this version lacks reads as None."""
        have = self.columns(table)
        names = ", ".join(f'"{name}"' if name in have else "NULL" for name in wanted.split())
        return self.rows(f"SELECT {names} FROM {table} {rest}") if have else []

    def first_of(self, table: str, *names: str, default: str = "0") -> str:
        """Give the SQL for the first of these columns that exists and is not NULL."""
        is_required = dict(self.rows("SELECT name, [notnull] FROM pragma_table_info(?)", table))
        present = [name for name in names if name in is_required]
        if present and is_required[present[0]]:
            return f"[{present[0]}]"
        return f"coalesce({', '.join([*(f'[{name}]' for name in present), default, '0'])})"

    def chunks(
        self,
        table: str,
        expressions: Sequence[str],
        convert: Callable[..., Sequence[Ints]],
        where: str = "1",
        *,
        fractional: Sequence[str] = (),
    ) -> list[Sequence[Ints]]:
        """Read a large table in pieces, side by side. `convert` gets a piece's columns, and may shrink them.

        Numbers arrive as numpy arrays, and text as Arrow arrays. The first expression should begin with the column that
        comes last in the table. SQLite then finds all of a row's columns in one go, which can halve the time.

        Each expression gives whole numbers, unless it is cast to text or is among the `fractional` ones.
        """
        if not self.columns(table):
            return []
        low, high = (self.rows(f"SELECT {end}(rowid) FROM {table}")[0][0] or 0 for end in ("min", "max"))
        step = max(CHUNK_ROWS, (high - low) // 10_000)

        def read(first: int) -> Sequence[Ints] | None:
            within = f"rowid BETWEEN {first} AND {min(first + step - 1, high)}"
            piece = self._table(f"SELECT {', '.join(expressions)} FROM {table} WHERE {within} AND ({where})")
            if not piece.num_rows:
                return None
            arrays = zip(expressions, (column.combine_chunks() for column in piece.columns), strict=True)
            return convert(*(_checked(array, sql, may_be_fractional=sql in fractional) for sql, array in arrays))

        with ThreadPoolExecutor(WORKERS) as pool:
            return [piece for piece in pool.map(read, range(low, high + 1, step)) if piece is not None]

    def _table(self, query: str) -> Table:
        with (
            adbc_driver_sqlite.connect(self._uri) as database,
            adbc_driver_manager.AdbcConnection(database) as connection,
            adbc_driver_manager.AdbcStatement(connection) as statement,
        ):
            # Other threads run only while the first batch is read, so that one holds the whole piece.
            statement.set_options(**{adbc_driver_sqlite.StatementOptions.BATCH_ROWS.value: str(CHUNK_ROWS)})
            statement.set_sql_query(query)
            stream, _ = statement.execute_query()
            try:
                return Table.from_arrow(stream)
            except Exception as error:  # arro3 has no class for its errors.
                raise sqlite3.DatabaseError(str(error)) from error


def _checked(column: Array, expression: str, *, may_be_fractional: bool) -> Ints | Array:
    """SQLite lets any value stand in any column, and one odd value changes the type in which all of them arrive."""
    if expression.endswith("AS TEXT)"):
        return column
    is_numeric = DataType.is_integer(column.type) or (may_be_fractional and DataType.is_floating(column.type))
    if column.null_count or not is_numeric:
        raise sqlite3.DataError("a value that should be a number is missing, or is something else")
    return column.to_numpy()


def joined(pieces: list[Sequence[Ints]], width: int) -> list[Ints]:
    """Join pieces into whole columns. This empties `pieces` as it goes, so that only one column is ever held twice."""
    parts = [[piece[at] for piece in pieces] for at in range(width)]
    pieces.clear()
    return [np.concatenate(parts.pop(0) or [np.zeros(0, np.int64)]) for _ in range(width)]
