"""A posterior for ArviZ, which is imported only here and only on demand."""

from __future__ import annotations

from typing import Any

import numpy as np

from likelier.errors import LikelierError
from likelier.inference.posterior import Centre
from likelier.language.responses import sources
from likelier.report.frames import distinct
from likelier.version import __version__


def inference_data(centre: Centre) -> Any:
    """Of a lone posterior. An indexed parameter or an effect is one variable, with its levels as a dimension."""
    try:
        import arviz
    except ImportError:
        raise LikelierError('to_arviz needs ArviZ. Install it with: pip install "likelier[arviz]"') from None
    setup, draws = centre.setup, np.moveaxis(centre.drawn.results.draws[0], 0, 2)
    places: dict[str, dict[str, int]] = {}
    for index, one in enumerate(setup.variables):
        places.setdefault(one.name, {})[",".join(one.levels)] = index
    places |= centre.effect_places
    # ArviZ keeps these two for its own dimensions.
    places = dict(zip(distinct(["chain", "draw", *places])[2:], places.values(), strict=True))
    coords = {f"{name}_level": [*own] for name, own in places.items() if [*own] != [""]}
    dims = {name: [f"{name}_level"] for name in places if f"{name}_level" in coords}
    variables = {name: draws[..., [*own.values()] if name in dims else own[""]].copy() for name, own in places.items()}
    # A function does not say which columns are its responses.
    responses = {
        name
        for one in (setup.structure.scored if setup.is_text else ())
        for name in setup.structure.headers(sources(setup.structure, one.columns))
    }
    observed = {
        name: setup.table.column(name).to_pandas().to_numpy() for name in setup.table.names if name in responses
    }
    attrs = {"inference_library": "likelier", "inference_library_version": __version__}
    return arviz.from_dict(variables, observed_data=observed or None, coords=coords, dims=dims, posterior_attrs=attrs)
