"""Test reading the columns of an SQLite export."""

import contextlib
import shutil
import sqlite3

import pytest

from sidecar.core.errors import SidecarError
from tests.conftest import FIXTURES
from tests.support.exports import summarise


def changed(statement, *parameters):
    shutil.copyfile(FIXTURES / "three-models.sqlite", "changed.sqlite")
    with contextlib.closing(sqlite3.connect("changed.sqlite", isolation_level=None)) as database:
        assert database.execute(statement, parameters).rowcount
    return "changed.sqlite"


@pytest.mark.parametrize("value", ["text", 1.5, b"\0\xff"])
def test_a_time_that_is_no_whole_number_is_damage(value):
    export = changed("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET start = ? WHERE rowid = 100", value)
    with pytest.raises(SidecarError, match="cut short or damaged"):
        summarise(export)


def test_a_range_whose_name_is_not_utf8_is_read():
    export = changed("UPDATE NVTX_EVENTS SET text = CAST(? AS TEXT) WHERE text = 'tracker'", b"track\xff")
    assert "track\N{REPLACEMENT CHARACTER}" in [each["path"][0] for each in summarise(export)["ranges"]]
