"""What is wrong with a body: all of it counted, and the first 10,000 problems listed."""

from difflib import get_close_matches

from api.refusal import Refusal
from api.rows.layout import Layout
from api.rows.values import shortened

LISTED_MAX = 10_000
MISSING = "missing required column"
NULL = "required, but got null"
REPEATED = "repeated column"

_NAME_CHARACTERS_MAX = 128
_GUESSES_MAX = 20  # a guess compares a name with every column's


class Problems:
    def __init__(self, layout: Layout) -> None:
        self.count = 0
        self._layout = layout
        self._listed: list[dict[str, object]] = []
        self._guesses: dict[str, list[str]] = {}

    @property
    def room(self) -> int:
        """Tell how many more will be listed. Beyond that, callers need only add to `count`."""
        return LISTED_MAX - len(self._listed)

    def add(
        self, row: int | None, column: str | None, message: str, line: int | None = None
    ) -> None:
        self.count += 1
        if len(self._listed) < LISTED_MAX:
            column = column and shortened(column, _NAME_CHARACTERS_MAX)
            place = {"row": row} if line is None else {"row": row, "line": line}
            self._listed.append({**place, "column": column, "message": message})

    def add_unknown(self, row: int | None, column: str, line: int | None = None) -> None:
        self.add(row, column, self._why_unknown(column) if self.room else "", line)

    def _why_unknown(self, column: str) -> str:
        if column in self._layout.left_out:
            return "not a key column; a DELETE takes the key columns and no others"
        typed = column[:_NAME_CHARACTERS_MAX].lower()
        if typed not in self._guesses and len(self._guesses) < _GUESSES_MAX:
            names = {name.lower(): name for name in self._layout.numbers}
            self._guesses[typed] = [names[n] for n in get_close_matches(typed, names, 1, 0.75)]
        guesses = self._guesses.get(typed)
        return f'unknown column; did you mean "{guesses[0]}"?' if guesses else "unknown column"

    def refusal(self) -> Refusal:
        message = f"{self.count} problem{'' if self.count == 1 else 's'}; nothing was written"
        details: dict[str, object] = {"problem_count": self.count, "problems": self._listed}
        return Refusal(400, "invalid_rows", message, details=details)

    def refuse_body(self, message: str) -> Refusal:
        """Give the refusal for a fault of the body as a whole."""
        self.add(None, None, message)
        return self.refusal()
