"""`likelier show`"""

from typing import Annotated

from likelier.cli.asking import Asking
from likelier.cli.flags import Flag
from likelier.cli.running import Running
from likelier.cli.sampled import OfPosterior, refuse_others, show_posterior
from likelier.cli.writing import Writing


def command(
    file: Annotated[str, Flag("A file written by --save.", "SAVED", positional=True)],
    asking: Asking,
    writing: Writing,
    own: OfPosterior,
    running: Running,
) -> None:
    """Show saved fits or a posterior again, and go on from them without refitting."""
    from likelier.cli.output import show
    from likelier.fitting.own_levels import with_own_levels
    from likelier.report.analysis import Analysis
    from likelier.report.saved import OF_POSTERIOR, read_document, read_saved

    if (document := read_document(file))["format"] == OF_POSTERIOR:
        from likelier.api.posterior import posterior_of
        from likelier.report.saved_draws import read_posterior

        post = posterior_of(*read_posterior(file, document))
        writing.check(post._drawn.setup.table)
        own.check(asking, writing)
        show_posterior(post, "model", asking, writing, own, running.seed)
        return
    refuse_others(own, [], "saved fits")
    fits, ranking = read_saved(file, document)
    writing.check(*(fitted.setup.table for fitted in fits.values()))
    if writing.report:
        fits = {name: with_own_levels(fitted) for name, fitted in fits.items()}
    requests = asking.requests(len(fits), running.seed)
    with running.executor() as executor:
        analysis = Analysis(fits, requests.for_report(fits) if writing.report else requests, executor).run(ranking)
    show(analysis, writing)
