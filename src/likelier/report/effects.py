"""What a reader must be told about a fit's random effects and their integration."""

import numpy as np

from likelier.density.base import NOTABLE_ERROR
from likelier.errors import listing
from likelier.fitting.integrated import Integrated
from likelier.model.population import NEGLIGIBLE_SHARE
from likelier.optimize.verdict import FAILED


def setting_lines(integrated: Integrated) -> list[tuple[str, str]]:
    """For a study, the integration described is the least exact one."""
    names, groups = listing(integrated.names), int(integrated.group_counts.sum())
    method, (least, most), error, _ = integrated.of_unit(int(np.nan_to_num(integrated.error).argmax()))
    nodes = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    size = "below 1e-09" if error < 1e-9 else f"about {error:.1g}"
    return [
        ("Effects", f"{names}, by {integrated.group} ({groups:,} group{'s' * (groups != 1)})"),
        ("Integration", f"{method}, {nodes} nodes a group"),
        ("Accuracy", f"error in the log-likelihood {'at most ' * (len(integrated.units) > 1 and error >= 1e-9)}{size}"),
    ]


def failure(integrated: Integrated, unit: int, status: int) -> str | None:
    """Why the fit failed, if the integration is to blame."""
    error = integrated.error[unit]
    if status != FAILED or error <= integrated.harmless_error:
        return None
    if integrated.outside[unit] > NEGLIGIBLE_SHARE:
        cause = "The effects reach past the edge of the valid region, where a group's likelihood drops to 0 at once."
    elif integrated.meets_tests:
        cause = (
            "An effect enters a test, where a group's likelihood jumps. Make the step smooth, with "
            "logistic((x - k)/width) for x > k."
        )
    else:
        cause = (
            "Some group's likelihood has a cliff or several peaks in its effects. This happens when an sd runs off to "
            "infinity, as it does if no group's responses vary. Bound the sd, or use fewer effects."
        )
    return (
        f"failed: the random effects could not be integrated out closely enough to establish a maximum (the error in "
        f"the log-likelihood is about {error:.1g}). {cause}"
    )


def effects_notes(integrated: Integrated, unit: int, status: int) -> list[str]:
    notes, error, outside = [], integrated.error[unit], integrated.outside[unit]
    if outside > NEGLIGIBLE_SHARE:
        notes.append(
            f"About {100 * outside:.2g}% of the effects' distribution lies outside the valid region. Such effects "
            "count as having no likelihood, and the rest is not scaled up to make good the loss. Put the effect on a "
            "scale where every value is valid, such as logistic(u) for a probability or exp(u) for a rate."
        )
    if error > NOTABLE_ERROR and status != FAILED:
        notes.append(
            f"The log-likelihood has an error of about {error:.1g} from integrating out the effects, so smaller "
            "differences between models mean nothing."
        )
    return notes
