"""Send rows or events over HTTP; query them as Parquet tables."""

from rowgate.client import Appended, Client, Result, Written
from rowgate.failures import KeyReused, OutcomeUnknown, Problem, Refused, RowgateError, Unavailable

__all__ = [
    "Appended",
    "Client",
    "KeyReused",
    "OutcomeUnknown",
    "Problem",
    "Refused",
    "Result",
    "RowgateError",
    "Unavailable",
    "Written",
]
