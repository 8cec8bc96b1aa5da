"""A command's flags, declared in its signature, and how they spell the options that messages advise."""

import argparse
import inspect
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args, get_origin

from likelier.errors import ModelError, Option, listing


class Flag(NamedTuple):
    """In `Annotated[type, Flag(…)]`. The type is bool, str, int or float, or a list for a flag that may repeat.

    `names` replace the one made from the parameter's name. Without a default, the flag is required. It stands for
    Python's keyword of the parameter's name, and for any option in `means`, as "robust_se" or "confint.method".
    """

    help: str
    metavar: str | None = None
    names: tuple[str, ...] = ()
    positional: bool = False
    choices: tuple[str, ...] = ()
    means: tuple[str, ...] = ()


class Parser(argparse.ArgumentParser):
    """For a function whose parameters are flags, or NamedTuples that stand for all their fields.

    `Annotated[Group, names]` stands for those of its fields alone, and the others keep their defaults.
    """

    def __init__(self, command: Callable[..., None], program: str) -> None:
        description, formatter = inspect.getdoc(command), argparse.RawDescriptionHelpFormatter
        super().__init__(program, description=description, formatter_class=formatter, allow_abbrev=False)
        self._command, self._flags = command, list(self._added(command, self))
        needed = (action for _, action in self._flags if action.required or not action.option_strings)
        self.usage = " ".join(
            [program, *(" ".join([*x.option_strings[:1], str(x.metavar)]) for x in needed), "[options]"]
        )

    def _added(self, function: Any, section: Any) -> Iterator[tuple[Flag, argparse.Action]]:
        for parameter in _parameters(function)[1]:
            if hasattr(group := _without_names(parameter.annotation), "_fields"):
                yield from self._added(parameter.annotation, self.add_argument_group(group.__doc__))
            else:
                yield _add(section, parameter)

    def run(self, arguments: Sequence[str]) -> None:
        values = vars(self.parse_intermixed_args(self._with_values_attached(arguments)))
        for flag, action in self._flags:
            if flag.choices and (value := values[action.dest]) not in (None, *flag.choices):
                raise ModelError(
                    f"{action.option_strings[-1]} is {value!r}. Use {listing(map(repr, flag.choices), 'or')}."
                )
        _called(self._command, values)

    def _with_values_attached(self, arguments: Sequence[str]) -> list[str]:
        """argparse would take the values in `--blanks -9,-99` and `--derive -a/b` for flags."""
        takes_value = {name for _, action in self._flags if action.nargs != 0 for name in action.option_strings}
        attached: list[str] = []
        for argument in arguments:
            if attached and attached[-1] in takes_value and argument.startswith("-") and not argument.startswith("--"):
                attached[-1] += f"={argument}"
            else:
                attached.append(argument)
        return attached

    def spell(self, option: Option) -> str | None:
        """The flag that gives this option here, if there is one."""
        key = f"{option.of}.{option.name}" if option.of else option.name
        for flag, action in self._flags:
            if action.option_strings and key in (action.dest, *flag.means):
                # Where no value is advised, the help's placeholder stands in.
                value = action.metavar if option.value in (None, [...]) else _quoted(_as_typed(option.value))
                return action.option_strings[-1] + f" {value}" * (action.nargs != 0 and option.is_advised)
        return None


def _add(section: Any, parameter: inspect.Parameter) -> tuple[Flag, argparse.Action]:
    kind, flag = get_args(parameter.annotation)
    kind = get_args(kind)[0] if type(None) in get_args(kind) else kind
    is_list, is_required = get_origin(kind) is list, parameter.default is parameter.empty
    settings: dict[str, Any] = {"help": flag.help.replace("%", "%%")}
    settings |= {} if is_required else {"default": parameter.default}
    if kind is not bool:
        settings |= {"type": get_args(kind)[0] if is_list else kind, "metavar": flag.metavar or "|".join(flag.choices)}
    if flag.positional:
        return flag, section.add_argument(
            parameter.name, nargs="+" if is_list else None if is_required else "?", **settings
        )
    names = flag.names or (f"--{parameter.name.replace('_', '-')}",)
    action = "store_true" if kind is bool else "append" if is_list else "store"
    return flag, section.add_argument(*names, action=action, dest=parameter.name, required=is_required, **settings)


def _without_names(annotation: Any) -> Any:
    return (get_args(annotation) or [annotation])[0]


def _parameters(annotation: Any) -> tuple[Callable[..., Any], list[inspect.Parameter]]:
    """A command or a group of flags, and those of its parameters that are offered."""
    function, *names = get_args(annotation) or [annotation]
    return function, [x for x in inspect.signature(function).parameters.values() if not names or x.name in names[0]]


def _called(annotation: Any, values: Mapping[str, Any]) -> Any:
    function, own = _parameters(annotation)
    return function(**{x.name: values[x.name] if x.name in values else _called(x.annotation, values) for x in own})


def _as_typed(value: object) -> str:
    match value:
        case bool():
            return "on" if value else "off"
        case dict():
            return ",".join(f"{name}={_as_typed(item)}" for name, item in value.items())
        case list() | tuple():
            # A tuple is a range.
            return ("," if isinstance(value, list) else ":").join(map(_as_typed, value))
    return str(value)


def _quoted(text: str) -> str:
    """Ready to paste. Every shell takes double quotes, but some expand what is between them."""
    if re.fullmatch(r"[\w-]+([.,:=][\w-]+)*", text):
        return text
    return shlex.quote(text) if re.search(r'["$`\\!]', text) else f'"{text}"'
