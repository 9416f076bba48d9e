import collections
import dataclasses
import enum
import functools
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ewp
from ewp.integrations._names import name_of
from support import PATIENCE, identity, noop

Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED GREEN")
Word = enum.StrEnum("Word", "a")
Level = enum.IntEnum("Level", "ONE")


@dataclasses.dataclass(frozen=True)
class Account:
    number: int
    note: str = dataclasses.field(default="", compare=False)

    def close(self):
        pass


NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
EQUALS = [
    [1, 1.0, True, Decimal("1.0"), Fraction(1), Level.ONE],
    [0, -0.0, False],
    [0.5, Decimal("0.5")],
    [float("inf"), Decimal("inf")],
    ["a", Word.a],
    [(1, 2), Point(1.0, 2)],
    [frozenset([1, 9]), frozenset([9, 1])],
    [NOON, NOON.astimezone(timezone(timedelta(hours=2)))],
    [Account(1), Account(1, "note")],
]
LONERS = [
    *["1", b"1", "None", None, "", (), ((),), (1,), "(1,2)", ("1,2",), "\ud800", 0.1],
    *[Decimal("0.1"), Colour.RED, Colour.GREEN, Colour, uuid.UUID(int=1), PurePosixPath("a")],
    *[NOON.date(), NOON.replace(tzinfo=None), date.min, timedelta(1), Account(2), noop, identity],
    *[Account.close, Account(1).close, Account(2).close, len, str.upper, ewp.chain(noop, len)],
]


def test_equal_keys_and_no_others_share_a_name():
    names = [{name_of(key) for key in keys} for keys in [*EQUALS, *zip(LONERS)]]
    assert all(len(group) == 1 for group in names)
    assert len(set().union(*names)) == len(names)


atoms = st.none() | st.integers(0, 2) | st.text("',()1\\é", max_size=3) | st.binary(max_size=1)
parts = atoms | st.lists(atoms, max_size=2).map(tuple) | st.frozensets(atoms, max_size=2)
keys = parts | st.tuples(parts, parts)


@given(st.lists(keys, max_size=6).map(set))
def test_text_cannot_pass_for_structure(distinct):
    names = set(map(name_of, distinct))
    assert len(names) == len(distinct)
    assert all(name.isascii() and name.isprintable() for name in names)


def test_names_are_fixed():
    key = ("unique", (1, 0.5, "é\n", b"b", None, frozenset("cab"), noop))
    expected = r"('unique',(1,1/2,'\xe9\n',b'b',None,frozenset('a','b','c'),<support:noop>))"
    assert name_of(key) == expected


@pytest.mark.parametrize(
    "key",
    [object(), (1, object()), lambda: None, functools.partial(noop), [].append, ewp.Pool().join],
)
def test_a_key_that_only_this_process_knows_is_refused(key):
    with pytest.raises(TypeError, match="pass a `key`"):
        name_of(key)


def test_nan_is_refused():
    with pytest.raises(ValueError, match="NaN"):
        name_of((float("nan"),))


def test_a_script_has_one_name_however_it_is_started(tmp_path):
    (tmp_path / "app.py").write_text(
        "from ewp.integrations._names import name_of\ndef job(): pass\nprint(name_of(job))"
    )
    for arguments in (["app.py"], ["-m", "app"], ["-c", "import app"]):
        command = [sys.executable, *arguments]
        name = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=PATIENCE)
        assert name == "<app:job>\n"
