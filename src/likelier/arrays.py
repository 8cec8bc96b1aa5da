"""Array types, and ways to index them, that every layer shares."""

from typing import Any, TypeAlias

import numpy as np

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Flags: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]


def ranges(first: Ints, count: Ints) -> Ints:
    """The integers of each range, one range after another."""
    return np.repeat(first - np.cumsum(count) + count, count) + np.arange(count.sum())


def sums_by(owners: Ints, values: Floats, count: int = 0) -> Floats:
    """For each owner from 0 on, and for at least `count` of them. The arrays may have any one shape."""
    return np.bincount(owners.ravel(), values.ravel(), count).astype(float, copy=False)


def offsets(count: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(count)])


def numbered_within(owners: Ints) -> Ints:
    """How many before it have the same owner."""
    order, places = np.argsort(owners, kind="stable"), np.empty(len(owners), np.int64)
    places[order] = np.arange(len(owners)) - offsets(np.bincount(owners))[owners[order]]
    return places


def scattered(count: int) -> Floats:
    """Fractions that cover [0, 1) evenly, without the period that a design's rows might share."""
    turns = np.arange(count) * ((5**0.5 - 1) / 2)
    return np.asarray(turns - np.floor(turns))


def quadratic_forms(matrices: Floats, vectors: Floats, owners: Ints) -> Floats:
    """vᵀ M v for each column of `vectors`, with its owner's matrix. No matrix is copied for each column."""
    if matrices[0].size * len(owners) < 2**20:
        return np.asarray(np.einsum("il,lij,jl->l", vectors, matrices[owners], vectors))
    found = np.empty(len(owners))
    for owner in np.unique(owners):
        own = vectors[:, owners == owner]
        found[owners == owner] = (matrices[owner] @ own * own).sum(axis=0)
    return found
