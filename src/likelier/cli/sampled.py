"""The flags that concern a posterior, and how the commands print one and write its files."""

from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import likelier as lk
from likelier.cli.asking import Asking
from likelier.cli.flags import Flag
from likelier.cli.writing import FILES, Writing, check_paths, present
from likelier.errors import ModelError, listing
from likelier.report.askable import OF_POSTERIORS

if TYPE_CHECKING:
    from likelier.report.posterior_page import Account

WRITTEN = [name for name in Writing._fields if name not in ("summary", "comparison")]


class OfPosterior(NamedTuple):
    """posterior"""

    evidence: Annotated[bool, Flag("The log marginal likelihood, with its error.")] = False
    prior: Annotated[bool, Flag("--check and --simulate draw from the prior.")] = False
    write_draws: Annotated[str | None, Flag("Write the draws, a column for each parameter.", "OUT.csv")] = None

    def check(self, asking: Asking, writing: Writing) -> None:
        refuse_others(asking, OF_POSTERIORS, "a posterior")
        refuse_others(writing, WRITTEN, "a posterior")
        if self.prior and not (asking.check or writing.simulate):
            raise ModelError("--prior needs --check or --simulate.")
        if writing.plot_kind == "check" and not asking.check:
            raise ModelError("--plot-kind check needs --check.")
        check_paths(SimpleNamespace(**writing._asdict(), **self._asdict()), *FILES, "write_draws")


def refuse_others(group: Any, allowed: list[str], subject: str) -> None:
    given = [name for name, x in group._asdict().items() if x != group._field_defaults[name] and name not in allowed]
    if flags := [f"--{name.replace('_', '-')}" for name in given]:
        raise ModelError(f"{listing(flags)} cannot be used with {subject}.")


def show_posterior(post: Any, name: str, asking: Asking, writing: Writing, own: OfPosterior, seed: int) -> None:
    """`post` is a `Posterior` or a `Posteriors`."""
    from likelier.report.posterior_page import Account
    from likelier.report.tables import as_text

    account = Account(post._fitted, asking.requests(1, seed), own.evidence, own.prior)
    if writing.save:
        # First, so that a slip in what is asked does not cost the draws.
        post.save(writing.save, keep=writing.kept([post._drawn.setup.table]))
    shown = _document(post, name, account) if writing.as_json else as_text(post.summary(), *_findings(account))
    present(partial(_write_files, post, account, writing, own), lambda: shown, writing.as_json)


def _findings(account: "Account") -> list[Any]:
    """The summary has the 95% intervals."""
    from likelier.report.posterior import intervals
    from likelier.report.tables import Finding

    if (level := account.asked.level) == Asking().level:
        return account.findings
    return [
        Finding("intervals", f"{100 * level:g}% intervals", intervals(account.centre, level, None)),
        *account.findings,
    ]


def _document(post: Any, name: str, account: "Account") -> dict[str, Any]:
    from likelier.cli.output import heading
    from likelier.report.posterior import main_table

    centre, findings = account.centre, account.findings
    own = {"name": name, "model": post.model, "draws": centre.count, "status": post._explanation.status}
    own |= {"by": post.by} if centre.setup.by else {"params": post.params}
    own |= {"table": main_table(centre, account.asked.level)} | {one.key: one.table for one in findings}
    own |= {"effects": post.effects} if centre.density.has_effects and centre.has_draws.any() else {}
    own["notes"] = [*post.notes, *(note for one in findings for note in one.notes)]
    return heading({name: centre}, None) | {"posterior": own}


def _write_files(post: Any, account: "Account", writing: Writing, own: OfPosterior) -> None:
    from likelier.cli.output import write_figure
    from likelier.report.posterior import main_table, usable

    centre, asked = account.centre, account.asked
    if own.write_draws:
        lk.export(post.draws, own.write_draws)
    if writing.table:
        lk.export(main_table(centre, asked.level), writing.table)
    if writing.predictions:
        lk.export(post.predict(level=asked.level), writing.predictions)
    if writing.simulate:
        lk.export(post.simulate(n=asked.simulations, prior=own.prior, seed=asked.seed), writing.simulate)
    plot = writing.figure([centre.setup.table])
    if writing.report:
        account.write(writing.report, **plot | ({"kind": None} if writing.plot_kind == "check" else {}))
    if writing.plot:
        write_figure({"model": usable(centre)}, {"model": account.check} if asked.check else {}, plot, writing.plot)
