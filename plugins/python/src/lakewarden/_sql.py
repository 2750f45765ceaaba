"""Names, and the little that the adapters must read of the module's SQL."""

import re
from collections.abc import Mapping

Parts = tuple[str, ...]

# By the dialect's mark for identifiers. Spark, which has backticks, is the one with escapes in its strings.
_TOKENS = {
    '"': re.compile(r"""'[^']*'|"(?P<quoted>(?:[^"]|"")*)"|(?P<word>\w+)(?P<call>\s*\()?"""),
    "`": re.compile(r"'(?:[^'\\]|\\.)*'|`(?P<quoted>(?:[^`]|``)*)`|(?P<word>\w+)(?P<call>\s*\()?", re.DOTALL),
}


def quote(name: str, mark: str) -> str:
    return mark + name.replace(mark, mark * 2) + mark


def split_name(name: str) -> Parts:
    """The parts of a name such as main.hr.`a.b`, in lower case."""
    parts = [""]
    for quoted, plain in re.findall(r"`((?:[^`]|``)*)`|(.)", name, re.DOTALL):
        if plain == ".":
            parts.append("")
        else:
            parts[-1] += quoted.replace("``", "`") + plain
    return tuple(part.lower() for part in parts)


def join_name(parts: Parts) -> str:
    return ".".join(part if re.fullmatch(r"[a-z_][a-z0-9_]*", part) else quote(part, "`") for part in parts)


def identifiers(sql: str, mark: str) -> list[str]:
    """Every word and quoted name outside strings, in lower case."""
    names = (token["quoted"] or token["word"] for token in _TOKENS[mark].finditer(sql))
    return [name.replace(mark * 2, mark).lower() for name in names if name]


def calls(sql: str, mark: str) -> set[str]:
    return {token["word"].lower() for token in _TOKENS[mark].finditer(sql) if token["call"]}


def replace_calls(sql: str, mark: str, openings: Mapping[str, str]) -> str:
    """Replaces `name(` by `openings[name]`, outside strings and quoted names."""
    return _TOKENS[mark].sub(lambda token: (token["call"] and openings.get(token["word"])) or token[0], sql)
