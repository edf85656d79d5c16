"""Notices what a script or a callback changes on a model."""

import operator
from collections.abc import Iterable


class Watch:
    """Holds the values of some attributes, which may be dotted paths, and compares them in one quick step."""

    def __init__(self, owner: object, names: Iterable[str]) -> None:
        self._names = tuple(names)
        self._read = operator.attrgetter(*self._names)
        self._values = self._read(owner)

    def changes(self, owner: object) -> dict[str, object]:
        """The earlier value of each attribute that now differs."""
        values = self._read(owner)
        if values == self._values:
            return {}
        pairs = zip(self._names, self._values, values, strict=True)
        return {name: before for name, before, now in pairs if before is not now and before != now}
