"""What a report or a command tells of a posterior, and the page that shows it."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import Any

from likelier.errors import ModelError, listing
from likelier.inference.posterior import Centre
from likelier.model.expressions import texts_of
from likelier.report import checking, methods, posterior, summary
from likelier.report.analysis import Analysis, Requests
from likelier.report.askable import OF_POSTERIORS
from likelier.report.files import PathLike, writable, write_text
from likelier.report.mathml import typeset
from likelier.report.pages import Gallery, Verdict, files_of, provenance, template
from likelier.report.saved import columns_used
from likelier.report.tables import Finding
from likelier.report.text import printable
from likelier.tables.sharing import shareable_notes, without_other_columns


@dataclass(frozen=True, eq=False)
class Account:
    """With `prior`, the check simulates from that."""

    centre: Centre
    asked: Requests
    evidence: bool = False
    prior: bool = False

    @cached_property
    def check(self) -> checking.CheckResult:
        asked = self.asked
        centre, effects = posterior.to_simulate_from(self.centre, self.prior, None, asked.seed)
        how = (asked.check_by, asked.check_statistic, asked.check_bins, asked.level, asked.simulations)
        return checking.check(centre, asked.check, *how, effects, asked.seed)

    @cached_property
    def findings(self) -> list[Finding]:
        centre, asked = self.centre, self.asked
        found = [posterior.evidence(centre)] if self.evidence else []
        if asked.derive:
            found.append(posterior.derived(centre, texts_of("derive", asked.derive), asked.level, asked.at)[0])
        for index, factors in enumerate(texts_of("means", asked.means)):
            means = posterior.PosteriorMeans.of(
                posterior.usable(centre), factors, None, asked.means_of, asked.at, asked.level
            )
            found += [
                x._replace(key=x.key + f"_{index + 1}" * (index > 0)) for x in (means.means(), means.differences())
            ]
        if asked.individual:
            found.append(posterior.individual(centre, asked.individual, asked.level))
        if asked.check:
            found.append(self.check.finding._replace(figure=self._draw_check))
        return found

    def _draw_check(self, canvas: Any) -> None:
        from likelier.report.plots.checks import draw_checks

        draw_checks(canvas, {"model": self.check})

    def _methods(self) -> Iterator[str]:
        centre, results = self.centre, self.centre.drawn.results
        ways = {True: "Hamiltonian Monte Carlo", False: "Metropolis–Hastings, with proposals from a fitted mixture"}
        yield from (*methods.prior_sentences(centre, "A uniform"), *methods.data_sentences(centre))
        if used := sorted({ways[x] for x in results.is_hamiltonian[centre.has_draws].tolist()}):
            yield (
                f"We took {centre.count:,} draws from the posterior{' of each group' * bool(centre.setup.by)} with "
                f"likelier, in {results.draws.shape[2]} chains of {listing(used, 'or')}. Convergence was judged by the "
                "rank-normalised split R-hat and the bulk and tail effective sample sizes. Intervals are the "
                f"central {100 * self.asked.level:g}% of the draws."
            )
        yield from filter(None, (one.method for one in self.findings))

    def write(self, path: PathLike, title: str | None = None, **plot: Any) -> None:
        """`plot` has the kind and options of the first figure. The page tells only of the columns that were used."""
        from likelier.report.plots.figures import draw

        if (own := self.centre.with_own_levels()) is not self.centre:
            replace(self, centre=own).write(path, title, **plot)
            return
        centre, fits, gallery = self.centre, {"model": self.centre}, Gallery(plot.get("labels"))
        table, used, heading = centre.setup.table, columns_used(fits, None), f"{100 * self.asked.level:g}% intervals"
        parts = [Finding("estimates", f"The posterior, with {heading}", posterior.main_table(centre, self.asked.level))]
        parts += self.findings
        if centre.density.has_effects and centre.has_draws.any():
            parts.append(Finding("effects", "Each group's random effects", posterior.effects_table(centre)))
        model: dict[str, Any] = {
            "text": printable(str(centre.setup.model)),
            "maths": typeset(centre.setup.model) if centre.setup.is_text else [],
            "names": (),
        }
        model |= {"facts": posterior.setting(centre), "findings": [(x, gallery.of_finding(x)) for x in parts]}
        kinds = ["density"] + ["rank", "pairs"][: len(centre.point)] * (not centre.setup.by)
        wanted: list[dict[str, Any]] = [{"kind": None, **plot}] * centre.setup.is_text
        wanted += [{"kind": x, "labels": gallery.style.labels} for x in kinds if x != plot.get("kind")]
        images = [
            gallery.image(x["kind"] or "first", partial(draw, fits=fits, **x))
            for x in wanted * int(centre.has_draws.any())
        ]
        notes, paragraph = shareable_notes(table, used), " ".join(self._methods())
        for note, shown in notes.items():
            paragraph = paragraph.replace(note, shown)
        page = template("report.html").render(
            title=title or "Posterior" + f" for {files_of(fits)}" * bool(files_of(fits)),
            date=datetime.date.today().isoformat(),
            verdicts=[Verdict("", *posterior.explained(centre))],
            findings=[],
            models={"model": model},
            figures=[*filter(None, images)],
            numbers=count(1),
            undrawn=[without_other_columns(note, set(table.names) - used) for note in gallery.notes],
            methods=paragraph,
            provenance=[*provenance(Analysis(fits, self.asked), used, filter(None, notes.values()))],
        )
        write_text(path, page)


def report(centre: Centre, path: PathLike, title: str | None, asked: Mapping[str, Any]) -> None:
    own, allowed = dict(asked), ["title", "labels", "evidence", "prior", *OF_POSTERIORS, "seed"]
    if unknown := [name for name in asked if name not in allowed]:
        raise ModelError(f"report has no option {listing(unknown)}. It has {listing(allowed, most=30)}.")
    writable(path)
    labels, evidence, prior = (own.pop(name, None) for name in ("labels", "evidence", "prior"))
    Account(centre, Requests(**own), bool(evidence), bool(prior)).write(path, title, labels=labels)


def notebook_html(centre: Centre) -> str:
    verdicts = [Verdict("", *posterior.explained(centre)), Verdict("", "ok", centre.setup.table.notes)]
    table = posterior.group_means(centre) if centre.setup.by else posterior.main_table(centre)
    text, facts = "\n".join(summary.model_lines(centre)), posterior.setting(centre)
    return template("notebook.html").render(verdicts=verdicts, frame=table, text=text, facts=facts, names=())
