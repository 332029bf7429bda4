"""Giving a movement and its mirror image one label, unless the labels are sides.

A row is the sum of an even part, which its mirror image shares, and an odd part, which the image negates.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import stdtr

from spdtorch.estimators.fold import Fold, evenly, inner_groups
from spdtorch.estimators.kernels import View
from spdtorch.estimators.rows import Mirror, Rows
from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.estimators.teams import form_teams
from spdtorch.runtime.devices import upload
from spdtorch.runtime.errors import DataError

# Sides show in few features and few clips: at most this many of each view, and of the training set, are read.
_COLUMNS, _CLIPS = 96, 600
_INNER_FOLDS = 4
# Two labels are sides if the odd part gets this much more of their clips right than all that is left without it.
_GAIN = 0.2
# The chance of finding sides among labels that have nothing to do with the movement.
_CHANCE = 0.001


def fold(rows: Rows, mirror: Mirror) -> Rows:
    """Return rows that are the same for a movement and its mirror image.

    Two features that change places are sorted, and one that changes sign loses its sign. That keeps the even part
    and the size of the odd part, which says how one-sided the movement is, but not which side.
    """
    order, signs = mirror
    if not len(order) == len(signs) == rows.width:
        raise DataError(f"the mirror does not suit rows of {rows.width} numbers")
    # The second of two features takes the smaller, as the larger of their negatives.
    own_signs = np.where((order < np.arange(rows.width)) & (signs > 0), -1, 1)
    own_gain, image_gain = (upload(gain, rows.device, rows.dtype) for gain in (own_signs, own_signs * signs))
    folded, partners = rows.like(rows.width), upload(order, rows.device)
    for part, block in rows.blocks():
        image = block.gather(1, partners.expand(len(block), -1)).mul_(image_gain)
        folded[part].write(image.clamp_min_(block * own_gain))
    return folded


def find_sides(rows: Rows, views: Sequence[View], targets: Targets, folds: Sequence[Fold]) -> list[list[str]]:
    """Return in words, for each fold, the targets that its training subjects show to differ as left and right do."""
    sample, _ = sampled_parts(rows, [view for view in views if not view.linear], _COLUMNS)
    even, odd = np.hsplit(sample, 2)
    found: dict[int, list[str]] = {}
    for team in form_teams(folds, targets):
        train = team.fold.train[evenly(len(team.fold.train), _CLIPS)]
        own = targets[train]
        groups = inner_groups(own.classes, own.subjects, rows.takes[train]) % _INNER_FOLDS
        pairs = partial(_sided_pairs, even[train], odd[train], groups)
        if isinstance(own, Ratings):
            halves = zip(own.names, (own.values > np.median(own.values, 0)).T.astype(int), strict=True)
            words = [f"high and low {name}" for name, high in halves if len(pairs(high))]
        else:
            words = [f"{own.names[a]} and {own.names[b]}" for a, b in pairs(own.classes)]
        found |= dict.fromkeys(team.members, words)
    return [found[index] for index in range(len(folds))]


def sampled_parts(rows: Rows, views: Sequence[View], most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the even parts beside the odd parts of at most so many columns of each view, and each column's view."""
    order, signs = rows.mirror or (np.arange(rows.width), np.ones(rows.width))
    spans = (np.arange(rows.width)[view.columns] for view in views)
    chosen = [span[evenly(len(span), most)] for span in (span[span <= order[span]] for span in spans)]
    columns = np.concatenate(chosen)
    index = upload(np.r_[columns, order[columns]], rows.device)
    # A list of small results would lie between the freed blocks, whose memory could then not be used again.
    sample = np.empty((len(rows), len(index)))
    for part, block in rows.blocks():
        own, other = np.hsplit(block.gather(1, index.expand(len(block), -1)).double().numpy(force=True), 2)
        other *= signs[columns]
        sample[part] = np.hstack([own + other, own - other])
    return sample, np.arange(len(views)).repeat(list(map(len, chosen)))


def _sided_pairs(even: np.ndarray, odd: np.ndarray, groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the pairs of classes whose clips the odd part's sign tells apart, far better than the rest can."""
    members = np.eye(classes.max() + 1)[classes]
    # Both parts are measured against the feature's whole variance, so that rounding is never magnified.
    scale = np.sqrt(even.var(0) + (odd**2).mean(0)) + 1e-9
    odd, rest = odd / scale, np.hstack([even / scale, np.abs(odd / scale)])
    by_odd, by_rest = np.full((2, *members.shape), np.nan)
    for group in np.unique(groups):
        left_out, shares = groups == group, members * (groups != group)[:, None]
        known = np.flatnonzero(shares.any(0))
        shares = shares[:, known].T / shares[:, known].sum(0)[:, None]
        means, cells = shares @ rest, np.ix_(left_out, known)
        by_rest[cells] = rest[left_out] @ means.T - (means**2).sum(1) / 2
        by_odd[cells] = odd[left_out] @ (shares @ odd).T
    # How far each clip's own class is ahead of each other class.
    odd_leads, rest_leads = (x[np.arange(len(x)), classes, None] - x for x in (by_odd, by_rest))
    scored = np.isfinite(odd_leads)

    def by_pair(values: np.ndarray) -> np.ndarray:
        sums = members.T @ np.where(scored, values, 0)
        return sums + sums.T

    count = by_pair(scored).clip(2)
    gain = (by_pair(odd_leads > 0) - by_pair(rest_leads > 0).clip(count / 2)) / count
    mean = by_pair(odd_leads) / count
    error = np.sqrt((by_pair(odd_leads**2) / count - mean**2).clip(1e-30) / (count - 1))
    chance = stdtr(count - 1, -mean / error) * len(count) * (len(count) - 1) / 2
    # One's mirror image must also be nearer to the other than it is itself.
    totals = members.T @ odd
    return np.argwhere(np.triu((gain >= _GAIN) & (chance < _CHANCE) & (totals @ totals.T < 0), 1))
