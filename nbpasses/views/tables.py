"""The record as plain DataFrames. Names are whole and unescaped, so that users can filter."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from nbpasses.engine.rule import Rule, Step
    from nbpasses.engine.run import Run


def frame(records: Iterable[object], text: str, numbers: str = "", **fields: str) -> pd.DataFrame:
    """A column for each word of `text` and `numbers`, read from the field of that name."""
    import pandas as pd

    types = dict.fromkeys(text.split(), "str") | dict.fromkeys(numbers.split(), "int64")
    fields["pass"] = "pass_name"
    row = attrgetter(*(fields.get(column, column) for column in types))
    return pd.DataFrame(map(row, records), columns=list(types)).astype(types)


def changes(run: Run) -> pd.DataFrame:
    """One row for each change, in the order in which they were made."""
    return frame(run.changes, "id pass rule safety scope node op why", "removed added")


def kept(run: Run) -> pd.DataFrame:
    """One row for each near miss."""
    return frame(run.kept, "rule scope node op reason why")


def rules(members: Iterable[Rule | Step]) -> pd.DataFrame:
    """One row for each rule."""
    return frame(members, "pass rule safety summary", rule="name")


def op_counts(counts: Mapping[str, tuple[int, int]]) -> pd.DataFrame:
    """One row for each operator, the largest drop first."""
    import pandas as pd

    rows = [(op, before, after, after - before) for op, (before, after) in counts.items()]
    rows.sort(key=lambda row: (row[3], row[0]))
    return pd.DataFrame(rows, columns=["op", "before", "after", "change"])
