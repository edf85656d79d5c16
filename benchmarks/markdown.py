"""Tables in the manual that scripts keep up to date."""

import re
from collections.abc import Iterable


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = list(header)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def with_tables(page: str, tables: dict[str, str]) -> str:
    """``page`` with the table under each ``<!-- name -->`` replaced."""
    for name, content in tables.items():
        page = re.sub(rf"(<!-- {name} -->\n)(\|.*\n)*", lambda match, content=content: f"{match[1]}{content}\n", page)
    return page
