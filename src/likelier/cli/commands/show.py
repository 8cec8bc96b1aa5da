"""`likelier show`"""

from typing import Annotated

from likelier.cli.flags import Flag
from likelier.cli.results import Asking, Writing
from likelier.cli.running import Running


def command(
    file: Annotated[str, Flag("A file written by --save.", "SAVED", positional=True)],
    asking: Asking,
    writing: Writing,
    running: Running,
) -> None:
    """Show saved fits again, and go on from them without refitting."""
    from likelier.api.saving import read_saved
    from likelier.cli.output import analysed, show

    fits, ranking = read_saved(file)
    writing.check(*(fit._fitted.setup.table for fit in fits.values()))
    if writing.report:
        from likelier.api.reporting import without_other_groups

        fits = without_other_groups(fits)
    with running.executor() as executor:
        analysis = analysed(fits, asking.requests(len(fits), running.seed), writing, executor, ranking=ranking)
    show(analysis, writing)
