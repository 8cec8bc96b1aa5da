"""Fits to a JSON file and back. The file holds text and numbers, never code."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from likelier.errors import DataError, LikelierError, ModelError, listing, option
from likelier.fitting import saving
from likelier.fitting.fitted import Fitted
from likelier.fitting.own_levels import with_own_levels
from likelier.report.files import PathLike, writing
from likelier.report.text import first_line, warn
from likelier.tables import Table, records
from likelier.tables.inputs import read_input
from likelier.tables.sharing import only
from likelier.version import __version__

if TYPE_CHECKING:
    from likelier.report.comparison import Compared, Ranking

Keep: TypeAlias = str | Iterable[str]
FORMAT_VERSION = 2
OF_POSTERIOR = "likelier posterior"
DAMAGE = (AttributeError, LookupError, OverflowError, TypeError, ValueError)

_saved_here: set[bytes] = set()


def columns_used(fits: Mapping[str, Fitted], compared: Compared | None) -> set[str]:
    """The headers that these fits read, and those that their comparison's folds follow."""
    setups, used = [fitted.setup for fitted in fits.values()], set[str | None]()
    for setup in setups:
        used.update(dict(setup.structure.roles.data).values() if setup.is_text else setup.columns_used)
        used.update((*setup.by, setup.weights))
    if compared:
        cv, cluster = compared.ranking.cv, compared.ranking.cluster
        folds = cv if isinstance(cv, str) and cv != "loo" else cluster
        used |= columns_named([folds] if folds else [], [setup.table for setup in setups])
    return {header for setup in setups for header in setup.table.names if header in used}


def columns_named(keep: Keep, tables: Sequence[Table]) -> set[str]:
    """The headers that `keep` means. Each name must be in one of the tables."""
    if isinstance(keep, str) and keep == "all":
        return {header for table in tables for header in table.names}
    names = [keep] if isinstance(keep, str) or not isinstance(keep, Iterable) else list(keep)
    if not all(isinstance(name, str) for name in names):
        raise ModelError(
            f"keep is {keep!r}. Give the names of columns, as in "
            + option("keep", ["age"])
            + ", or "
            + option("keep", "all")
            + "."
        )
    found = set()
    for name in names:
        errors = []
        for table in tables:
            try:
                found.add(table.find(name))
            except DataError as error:
                errors.append(error)
        if len(errors) == len(tables):
            raise errors[0]
    return found


def save(fits: Mapping[str, Fitted], compared: Compared | None, path: PathLike, keep: Keep) -> None:
    fits = {name: with_own_levels(fitted) for name, fitted in fits.items()}
    tables = list(dict.fromkeys(fitted.setup.table for fitted in fits.values()))
    headers = columns_used(fits, compared) | columns_named(keep, tables)
    kept: list[dict[str, Any]] = []
    position = {}
    for table in tables:
        record = records.to_record(only(table, headers))
        kept += [record] * (record not in kept)
        position[table] = kept.index(record)
    document = {
        "format": "likelier",
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "fits": [{"name": name, "table": position[f.setup.table], **saving.to_record(f)} for name, f in fits.items()],
        **({"comparison": compared.ranking._asdict()} if compared else {}),
        "tables": kept,
    }
    write_document(document, tables, path)


def write_document(document: Mapping[str, Any], tables: Sequence[Table], path: PathLike) -> None:
    content = (json.dumps(document, allow_nan=False, separators=(",", ":")) + "\n").encode()
    is_fresh = not any(table._origin.is_saved for table in tables)
    with writing(path, partial(_supersedes, document["tables"], is_fresh)) as stream:
        stream.write(content)
    _saved_here.add(sha256(content).digest())


def _supersedes(tables: Sequence[Mapping[str, Any]], is_fresh: bool, path: Path) -> bool:
    """Whether a file that was read is a saved fit whose data will all be there still."""
    try:
        content = read_input(path)
        # Reading back what this process saved gave it no data that it did not have.
        if is_fresh and sha256(content).digest() in _saved_here:
            return True
        held = [records.to_record(records.from_record(record)) for record in read_document(path)["tables"]]
    except (*DAMAGE, DataError, OSError):
        return False
    columns = [column for table in tables for column in table["columns"]]
    if lost := [column["name"] for table in held for column in table["columns"] if column not in columns]:
        raise DataError(
            f"{path} is an input, and writing would destroy its data in {listing(dict.fromkeys(lost))}. "
            "Choose another name or, if the fit has these data, give " + option("keep", "all") + "."
        )
    return True


def read_saved(
    path: PathLike, document: Mapping[str, Any] | None = None
) -> tuple[Mapping[str, Fitted], Ranking | None]:
    """The fits by name, and how they were compared, if they were."""
    from likelier.report.comparison import Ranking

    document = document or read_document(path)
    try:
        stored, fits = document["tables"], document["fits"]
        if document["version"] == 1:
            stored, fits = map(records.from_version_1, stored), list(map(saving.from_version_1, fits))
        tables = list(map(records.from_record, stored))
        found = {str(one["name"]): saving.from_record(one, tables[one["table"]]) for one in fits}
        if not found:
            raise ValueError("it holds no fit")
        ranking = Ranking(**document["comparison"]) if "comparison" in document else None
    except DAMAGE as error:
        raise damaged(path, error) from None
    changes = [change for one in fits for change in _changes(found[str(one["name"])], one, document["version"])]
    if changes:
        opening = f"{path} opens with the numbers that it stored, but this release would fit it differently."
        warn([opening, *dict.fromkeys(changes)])
    return found, ranking


def damaged(path: PathLike, error: Exception, thing: str = "fit") -> DataError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else error
    return DataError(f"{path} is damaged: {cause}. Save the {thing} again.")


def _changes(fitted: saving.Loaded, record: saving.Record, version: int) -> Iterator[str]:
    """How a new fit of this model to these data would differ from the saved one."""
    if lost := len(record["results"]) - len(fitted.loglik):
        yield f"It has no fit for {lost:,} of the saved groups, in which no row can be scored."
    if fitted.stored.has_drifted.any():
        blanks = ", or a blank in a comparison was scored, which no longer happens" * (version == 1)
        yield f"The model and data no longer give the saved log-likelihood: the file was edited{blanks}. Fit again."
    try:
        fitted.setup.refuse_improper()
    except LikelierError as error:
        yield "It would refuse the model: " + first_line(error)


def read_document(path: PathLike) -> dict[str, Any]:
    try:
        document = json.loads(read_input(Path(path).expanduser()))
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}.") from None
    except TypeError:
        raise DataError(f"Expected the path of a saved fit, not a value of type {type(path).__name__}.") from None
    except (RecursionError, ValueError) as error:
        raise DataError(f"{path} is not a saved fit, or is cut short: it is not JSON ({error}).") from None
    if not isinstance(document, dict) or document.get("format") not in ("likelier", OF_POSTERIOR):
        raise DataError(f"{path} is JSON, but not a saved fit. Those are written by .save(path) and by --save.")
    if document.get("version") not in range(1, FORMAT_VERSION + 1):
        raise DataError(
            f"{path} has format version {document.get('version')}, from likelier {document.get('written_by')}. "
            f"This release reads up to version {FORMAT_VERSION}. Upgrade likelier."
        )
    return document
