"""`likelier models`"""

import json
from typing import Annotated

import likelier as lk
from likelier.cli.flags import Flag


def command(
    name: Annotated[str, Flag("A model, a group or a pattern.", "NAME", positional=True)] = "*",
    as_json: Annotated[
        bool, Flag("Print each name with its description and text, as JSON.", names=("--json",))
    ] = False,
) -> None:
    """List the catalogue's models, or show the text of one."""
    from likelier import catalogue

    names = catalogue.matching(name)
    if as_json:
        found = [{"name": n, "description": catalogue.description(n), "text": catalogue.to_copy(n)} for n in names]
        print(json.dumps(found, indent=2))
    elif names == [name]:
        print(catalogue.to_copy(name).rstrip())
    else:
        print(lk.models(name))
