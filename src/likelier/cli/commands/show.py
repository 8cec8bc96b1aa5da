"""`likelier show`"""

from typing import Annotated

from likelier.cli.asking import Asking
from likelier.cli.flags import Flag
from likelier.cli.running import Running
from likelier.cli.writing import Writing


def command(
    file: Annotated[str, Flag("A file written by --save.", "SAVED", positional=True)],
    asking: Asking,
    writing: Writing,
    running: Running,
) -> None:
    """Show saved fits again, and go on from them without refitting."""
    from likelier.cli.output import show
    from likelier.fitting.own_levels import with_own_levels
    from likelier.report.analysis import Analysis
    from likelier.report.saved import read_saved

    fits, ranking = read_saved(file)
    writing.check(*(fitted.setup.table for fitted in fits.values()))
    if writing.report:
        fits = {name: with_own_levels(fitted) for name, fitted in fits.items()}
    requests = asking.requests(len(fits), running.seed)
    with running.executor() as executor:
        analysis = Analysis(fits, requests.for_report(fits) if writing.report else requests, executor).run(ranking)
    show(analysis, writing)
