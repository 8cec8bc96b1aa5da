"""Small values that results hand out."""

from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from likelier.encoding import for_stdout

Item = TypeVar("Item")


class ByName(dict[str, Item]):
    """A dict that cannot be changed, so that a result stays as it was computed. `dict(it)` gives one that can."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A result cannot be changed. Make a copy with dict(…).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return ByName, (dict(self),)


def by_name(names: Iterable[str], values: Iterable[Any]) -> ByName[float]:
    return ByName(zip(names, map(float, values), strict=True))


class Printed(str):
    """Text that shows as itself at a prompt and in a notebook, without quotes or escapes.

    `str` of it suits the encoding of standard output. The text itself, as written to a file, stays exact.
    """

    def __str__(self) -> str:
        return for_stdout(self)

    __repr__ = __str__
