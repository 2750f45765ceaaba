"""Whether a source's column can stand for the catalog's."""

import re

from lakewarden._decision import Denied

_INTEGERS = ("tinyint", "smallint", "int", "bigint")
_NUMBERS = (*_INTEGERS, "decimal", "float", "double")
_TIMES = ("date", "timestamp", "timestamp_ntz")
_NESTED = ("array", "map", "struct")
_CHECKED = (*_NUMBERS, *_TIMES, *_NESTED, "string", "boolean", "binary")


def cast_for(column: str, shown: str, found: str, wanted: str, *, is_read: bool) -> str | None:
    """The type to cast to, or None to leave the column as it is. Raises `Denied` if neither will do.

    `found` is the source's type as Lakewarden would spell it, and `shown` as the engine does. Beside Lakewarden's
    types it can be `void`, `integer` for any other width, a timestamp type with `(3)` or `(9)`, or `other`.
    """
    wanted = wanted.lower().replace(" ", "")
    have, want = _kind(found), _kind(wanted)
    if want not in _CHECKED or found == wanted:
        return None
    if want in _NESTED:
        # Filters and masks only test these for NULL, and some engines hold a map as a list.
        if (
            have in (want, "void")
            or (have, want) == ("array", "map")
            or (have, want, is_read) == ("struct", "map", False)
        ):
            return None
    elif _loses_nothing(found, wanted):
        return wanted
    elif not is_read and _can_hold(have, want):
        return None
    raise Denied(f"{column} is {shown} in the source, and {wanted} in the catalog")


def decimal_digits(kind: str) -> tuple[int, int]:
    precision, scale = [*map(int, re.findall(r"\d+", kind)), 0, 0][:2]
    return precision or 10, scale


def _kind(spelling: str) -> str:
    return re.split(r"[(<]", spelling)[0]


def _loses_nothing(found: str, wanted: str) -> bool:
    """Whether a cast gives the table's own values, or fails."""
    have, want = _kind(found), _kind(wanted)
    if have in (*_INTEGERS, "integer"):
        return want in _NUMBERS
    if have == "decimal":
        precision, scale = decimal_digits(found)
        if want == "decimal":
            return scale <= decimal_digits(wanted)[1]
        return (want in _INTEGERS and scale == 0) or (want == "double" and precision <= 15)
    return have == "void" or (have, want) == ("float", "double") or found == f"{wanted}(3)"


def _can_hold(have: str, want: str) -> bool:
    """Whether a reader that guesses types, as of CSV, might give `have` for `want`."""
    if have in _NESTED:
        return False
    if "string" in (have, want):
        return True
    if have in (*_NUMBERS, "integer"):
        return want in (*_NUMBERS, "boolean")
    return have in _TIMES and want in _TIMES
