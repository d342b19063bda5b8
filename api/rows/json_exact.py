"""Reading JSON rows one value at a time, and naming every problem.

This is the judge: the faster readers accept only what it would, and hand it all that they do not.
It builds nothing for a value that no column takes, so a hostile body costs time in proportion to
its size, and little memory.
"""

import re

import pyarrow as pa

from api.rows.arrays import from_values
from api.rows.layout import Layout
from api.rows.problems import MISSING, NULL, REPEATED, Problems
from api.rows.values import Stored, Unfit, describe, mismatch, read_text

Row = list[Stored | None]

NESTING_MAX = 64
_SPACE = rb"[ \t\r\n]*+"
_STRING = rb'"[^"\\\x00-\x1f]*+(?:\\[^\x00-\x1f][^"\\\x00-\x1f]*+)*+"'
_SCALAR = _STRING + rb"|[\w.+-]++"  # any word, so that NaN or None is reported with its column

skip_space = re.compile(_SPACE).match
# Name, then a scalar and the mark after it; or the name alone, if an array or object follows.
match_member = re.compile(
    rb"%s(%s)%s:%s(?:(%s)%s([,}])|(?=[\[{]))" % (_SPACE, _STRING, _SPACE, _SPACE, _SCALAR, _SPACE)
).match
_match_member_start = re.compile(
    rb"%s(?:%s%s(?::%s(?:(?:%s)%s)?)?)?" % (_SPACE, _STRING, _SPACE, _SPACE, _SCALAR, _SPACE)
).match
_match_scalar = re.compile(_SCALAR).match
_match_bracket = re.compile(rb'[^"\[\]{}]*+(?:%s[^"\[\]{}]*+)*+[\[\]{}]' % _STRING).match


def after_space(data: bytes, at: int, end: int) -> int:
    space = skip_space(data, at, end)
    assert space is not None
    return space.end()


def table_of(layout: Layout, rows: list[Row]) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * len(layout.fields)
    arrays = [from_values(f.arrow, c) for f, c in zip(layout.fields, columns, strict=True)]
    return pa.Table.from_arrays(arrays, schema=layout.arrow)


class _Malformed(Exception):
    """The text stops being JSON, so nothing after it in the line or array can be judged."""


class ExactReader:
    """Reads stretches of one body, in order. The caller counts the rows that it reads itself."""

    def __init__(self, layout: Layout, data: bytes, problems: Problems) -> None:
        self.row_count = 0
        self._layout = layout
        self._data = data
        self._problems = problems
        self._line: int | None = None
        self._line_start = 0

    def read_lines(self, at: int, stop: int) -> list[Row]:
        """Read the lines that start from `at` and before `stop`."""
        data = self._data
        rows: list[Row] = []
        while (at := after_space(data, at, stop)) < stop:
            self._line = (self._line or 1) + data.count(b"\n", self._line_start, at)
            self._line_start = at
            end = data.find(b"\n", at, stop)
            end = stop if end < 0 else end
            try:
                if data[at] == ord("["):
                    raise _Malformed("expected an object; send an array as application/json")
                at = self._read_row(at, end, rows)
                if at < end and (at := after_space(data, at, end)) < end:
                    raise self._unexpected(at, end, "the end of the line")
            except _Malformed as error:
                self._add(None, str(error))
            self.row_count += 1
            at = end
        return rows

    def read_elements(self, at: int, stop: int) -> tuple[list[Row], int | None]:
        """Read an array's elements from `at` until past `stop`. Say where the next one starts."""
        data, end = self._data, len(self._data)
        rows: list[Row] = []
        try:
            while True:
                at = after_space(data, self._read_row(at, end, rows), end)
                if not data.startswith((b",", b"]"), at):
                    raise self._unexpected(at, end, "a comma or ]")
                self.row_count += 1
                closed = data[at] == ord("]")
                at = after_space(data, at + 1, end)
                if closed:
                    if at < end:
                        self._problems.add(None, None, str(self._unexpected(at, end, "no more")))
                    return rows, None
                if at > stop:
                    return rows, at
        except _Malformed as error:
            self._add(None, str(error))
            return rows, None

    def _read_row(self, at: int, end: int, rows: list[Row]) -> int:
        data, layout = self._data, self._layout
        if not data.startswith(b"{", at, end):
            return self._read_other(at, end)
        fields, numbers = layout.fields, layout.quoted_numbers
        row: Row = [None] * len(fields)
        seen: set[int] = set()
        at += 1
        mark = b","
        while mark == b",":
            member = match_member(data, at, end)
            if member is None:
                at = self._close_empty(at, end)
                break
            name, token, mark = member.groups()
            at = member.end()
            if token is None:
                token = data[at : at + 1]
                at = after_space(data, self._skip_nested(at, end), end) + 1
                if at > end or (mark := data[at - 1 : at]) not in b",}":
                    raise self._unexpected(at - 1, end, "a comma or }")
            number = numbers.get(name)
            if number is None and (number := self._look_up(name)) is None:
                continue
            field = fields[number]
            if number in seen:
                self._add(field.name, REPEATED)
                continue
            seen.add(number)
            if token != b"null":
                try:
                    row[number] = field.read(token)
                except Unfit as unfit:
                    got = describe(token) if self._problems.room else ""
                    self._add(field.name, mismatch(field.type, got, *unfit.args))
            elif field.required:
                self._add(field.name, NULL)
        if len(seen) < len(fields):
            self._add_missing(seen)
        if not self._problems.count:
            rows.append(row)
        return at

    def _read_other(self, at: int, end: int) -> int:
        scalar = _match_scalar(self._data, at, end)
        if scalar is None and not self._data.startswith(b"[", at, end):
            raise self._unexpected(at, end, "an object")
        after = scalar.end() if scalar else self._skip_nested(at, end)
        message = mismatch("an object", describe(scalar[0] if scalar else b"["))
        if self._line is not None:
            raise _Malformed(message)  # one problem is enough for a line of CSV or prose
        self._add(None, message)
        return after

    def _close_empty(self, at: int, end: int) -> int:
        """Go past the end of an object without members, or say why no member starts here."""
        data = self._data
        after = after_space(data, at, end)
        if data[at - 1] == ord("{") and data.startswith(b"}", after, end):
            return after + 1
        start = _match_member_start(data, at, end)
        assert start is not None
        raise self._unexpected(start.end(), end, 'members like "name": value, and then }')

    def _skip_nested(self, at: int, end: int) -> int:
        depth = 0
        while bracket := _match_bracket(self._data, at, end):
            at = bracket.end()
            depth += 1 if self._data[at - 1] in b"[{" else -1
            if depth == 0:
                return at
            if depth > NESTING_MAX:
                raise _Malformed(f"nested over {NESTING_MAX} deep; no column takes such a value")
        raise self._unexpected(at, end, "the rest of an array or object")

    def _look_up(self, quoted: bytes) -> int | None:
        """Find a column whose name is spelt with escapes, or report that there is none."""
        try:
            name = read_text(quoted)
        except Unfit:
            name = quoted[1:-1][:1024].decode(errors="backslashreplace")
        number = self._layout.numbers.get(name)
        if number is None:
            self._problems.add_unknown(self.row_count, name, self._line)
        return number

    def _add_missing(self, seen: set[int]) -> None:
        required = self._layout.required
        if not self._problems.room:
            self._problems.count += len(required) - len(seen & required)
            return
        for number in sorted(required - seen):
            self._add(self._layout.fields[number].name, MISSING)

    def _add(self, column: str | None, message: str) -> None:
        self._problems.add(self.row_count, column, message, self._line)

    def _unexpected(self, at: int, end: int, wanted: str) -> _Malformed:
        if self._line and self._data[at - 1 : at] == b"\r" and at < end:
            return _Malformed(f"a lone carriage return at byte {at - 1}; end lines with LF or CRLF")
        if self._line and self._data[at - 1 : at + 1] == b"}{":
            advice = "end each with a line feed (with curl, use --data-binary, not -d)"
            return _Malformed(f"rows run together at byte {at}; {advice}")
        found = self._data[at : min(at + 20, end)].decode(errors="backslashreplace")
        found = f"`{found}`" if found else "the end of the " + ("line" if self._line else "body")
        return _Malformed(f"malformed JSON at byte {at}: expected {wanted}, got {found}")
