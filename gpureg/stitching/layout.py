"""Finding the seams of a scan, from as much or as little as is known of its layout."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from gpureg.alignment.verdict import DECISIVE
from gpureg.arrays import Floats
from gpureg.parallel import in_order
from gpureg.progress import Progress
from gpureg.stitching.graph import Groups, Pair, corroborated, join, nearest, neighbours
from gpureg.stitching.scan import Scan
from gpureg.stitching.seams import LIKELY, SURE, Proposal, Seam, SeamProposer, SeamRefiner
from gpureg.stitching.stage import fit_stage, stage_miss

_TASK_PIXELS = 2**23  # at least, of one tile of each seam of a task: few enough to stay in the cache
_MOST_SEAMS = 256  # of one task
_PROBES = 24  # pairs searched whole, to learn how the stage is wrong
_POSSIBLE = 4.5  # a lower peak is where chance put it
_PROMISING = 7.0  # a whole search's peak; chance reaches about 6
_BEST_FEW = 6  # proposals that are checked for each tile, when every pair is searched
_MOST_PAIRS = 50_000  # of that search, which is quadratic
_CONFIRMED = 0.6  # of the overlaps that a stage states
_BACKED = 0.05  # of a tile; about one chance peak in 30 lies so close to the stage's
_LEAST_BACKED = 3
_ALIKE = 0.6  # the correlation of a few bright objects, which may be a seam whatever its z-score
_SLIP = 0.1  # of a tile: only a decisive seam may lie further from a sound stage
_USUAL = 0.35  # of the best seams' correlation and z-score; the camera's own pattern matches less than that
_TURN_PROBES = 5
_TURN_GAIN = 1.2
_CROWD = 40  # neighbours a tile; with more, the positions are in too large a unit


class SeamFinder:
    """Tries the cheapest searches first, and each pair of tiles by each search only once."""

    def __init__(
        self, scan: Scan, proposer: SeamProposer, refiner: SeamRefiner, client: Any, progress: Progress
    ) -> None:
        self.scan = scan
        self._proposer = proposer
        self._refiner = refiner
        self._client = client
        self._progress = progress
        self._seams: dict[Pair, Seam] = {}
        self._searched: set[Pair] = set()
        self._unchecked: dict[Pair, Proposal] = {}
        self._faint: dict[Pair, Seam] = {}
        self._measured = 0
        self.groups = join([], scan.sizes)

    def find(self) -> Groups:
        """Every seam that can be trusted."""
        count = len(self.scan.tiles)
        if self.scan.stage is not None and count > 1:
            self._follow_stage(self.scan.stage)
        if not self.scan.measured or (self.groups.sizes.max() <= count / 2 and not self.confirms_stage()):
            self._search_without_layout()
        self._close_loops()
        return self.groups

    def tiles_turn(self) -> bool:
        """Whether the tiles match much better when they may turn. Loops that close rule that out."""
        seams, labels = self.groups.seams, self.groups.labels
        loops = len(seams) - (len(labels) - len(set(labels)))
        if self._proposer.rotate or not seams or loops > len(seams) / 5:
            return False
        pairs, places = (
            [seam[:2] for seam in seams[:: -(-len(seams) // _TURN_PROBES)]],
            self.groups.poses[:, :2, 2],
        )
        held, free = (
            replace(self._proposer, rotate=rotate).propose(pairs, places) for rotate in (False, True)
        )
        gains = [b.z_score / max(a.z_score, SURE) for a, b in zip(held, free, strict=True)]
        return bool(np.mean(gains) > _TURN_GAIN)

    def _follow_stage(self, stage: Floats) -> None:
        count, sizes = len(stage), self.scan.sizes
        if self.scan.measured:
            self._near(stage, close=True)
            self._accept_what_the_stage_backs(stage)
        self._near(stage)
        if not self.confirms_stage() and (
            len(self.groups.seams) < _CONFIRMED * len(self._neighbours(stage))
            or self.groups.sizes.max() <= count / 2
        ):
            # The stage may be flipped, swapped or in another unit: a few whole searches tell how.
            pairs = self.groups.apart(nearest(stage))
            self._anywhere([pairs[k] for k in np.random.default_rng(0).permutation(len(pairs))[:_PROBES]])
            fitted = fit_stage(stage, self.groups, sizes)
            if np.abs(fitted - np.eye(2)).max() > 0.03:
                self._near(stage := stage @ fitted.T)
        pairs = self.groups.apart(self._neighbours(stage) or nearest(stage))
        if self.groups.sizes.max() > count / 2:  # the stage is sound, so blank tiles need no wider search
            blank = {
                k
                for k in set(np.ravel(pairs).tolist())
                if self.groups.sizes[k] == 1 and self._proposer.thumbnails.is_blank(k)
            }
            pairs = [pair for pair in pairs if blank.isdisjoint(pair)]
        self._anywhere(pairs)
        self._near(stage, corners=True)

    def confirms_stage(self) -> bool:
        """Whether most overlaps that the stage states along each axis are seams, so that neither is flipped.

        Groups that it puts apart, such as wells, then stay apart.
        """
        if (
            (stage := self.scan.stage) is None
            or not self.scan.measured
            or not (pairs := self._neighbours(stage))
        ):
            return False
        first, second = np.array(pairs).T
        axes, joined = (
            np.abs(stage[first] - stage[second]).argmax(axis=1),
            self.groups.labels[first] == self.groups.labels[second],
        )
        return all((axes == axis).any() and joined[axes == axis].mean() >= _CONFIRMED for axis in (0, 1))

    def _neighbours(self, places: Floats, *, corners: bool = False) -> list[Pair]:
        area = (np.ptp(places, axis=0) + self.scan.typical).prod() / self.scan.typical.prod()
        return neighbours(places, self.scan.sizes, corners=corners) if len(places) < _CROWD * area / 4 else []

    def _near(self, places: Floats, *, corners: bool = False, close: bool = False) -> None:
        pairs = self.groups.apart(self._neighbours(places, corners=corners))
        found = self._proposer.propose(pairs, places, close=close)
        if self.scan.measured:
            found = [own._replace(stated=places[own.first] - places[own.second]) for own in found]
        self._accept([proposal for proposal in found if proposal.z_score > _POSSIBLE], SURE)

    def _accept_what_the_stage_backs(self, stage: Floats) -> None:
        """Faint seams, such as a few beads give, if most overlaps have a seam just where the stage says."""
        backed = {
            pair: seam
            for pair, seam in (self._faint | self._seams).items()
            if stage_miss(seam, stage) < _BACKED * self.scan.typical.min()
        }
        pairs = self._neighbours(stage)
        if sum(pair in backed for pair in pairs) >= max(_CONFIRMED * len(pairs), _LEAST_BACKED):
            self._add(backed.values())

    def _add(self, seams: Iterable[Seam]) -> None:
        if new := {seam[:2]: seam for seam in seams if self._seams.get(seam[:2]) is not seam}:
            self._seams |= new
            self.groups = join(list(self._seams.values()), self.scan.sizes)

    def _anywhere(self, pairs: list[Pair], least: float = _PROMISING) -> None:
        """Search pairs whole, and check the best few proposals of each tile."""
        self._unchecked |= {
            p[:2]: p for p in self._proposer.propose([pair for pair in pairs if pair not in self._searched])
        }
        self._searched.update(pairs)
        found = [self._unchecked[pair] for pair in pairs if pair in self._unchecked]
        checked, chosen, sizes = np.zeros(len(self.scan.tiles), int), [], self.groups.sizes
        for proposal in sorted((p for p in found if p.z_score > least), key=lambda p: -p.z_score):
            ends = [k for k in proposal[:2] if sizes[k] <= len(sizes) / 2]
            if not ends or checked[ends].min() < _BEST_FEW:
                checked[ends] += 1
                chosen.append(self._unchecked.pop(proposal[:2]))
        self._accept(sorted(chosen, key=lambda p: p[:2]), SURE, unexpected=True)

    def _search_without_layout(self) -> None:
        """Files that follow each other, then the lines that those make, and only then every pair."""
        count = len(self.scan.tiles)
        self._anywhere(self.groups.apart(list(pairwise(range(count)))))
        for end in (0.5, 0.25, 0.75):
            lines = [line for line in self._members() if len(line) > 1]
            self._anywhere([pair for a, b in pairwise(lines) for pair in _between([a[int(end * len(a))]], b)])
        for least in (_PROMISING, _POSSIBLE):
            self._close_loops()
            members = self._members()
            if (count**2 - sum(len(group) ** 2 for group in members)) / 2 <= _MOST_PAIRS:
                self._anywhere([pair for a, b in combinations(members, 2) for pair in _between(a, b)], least)

    def _members(self) -> list[list[int]]:
        members: dict[int, list[int]] = {}
        for tile, label in enumerate(self.groups.labels.tolist()):
            members.setdefault(label, []).append(tile)
        return list(members.values())

    def _close_loops(self) -> None:
        """Overlaps that the seams so far imply, but that have none of their own."""
        faint = [seam for seam in self._faint.values() if seam.z_score > LIKELY]
        self._add(corroborated(faint, self.groups, SURE))
        poses, have, proposals = self.groups.poses, {seam[:2] for seam in self.groups.seams}, []
        for members in (members for members in self._members() if len(members) > 2):
            for a, b in neighbours(poses[members, :2, 2], self.scan.sizes[members]):
                if (pair := (members[a], members[b])) not in have:
                    proposals.append(Proposal(*pair, np.linalg.solve(poses[pair[1]], poses[pair[0]]), 0))
        self._accept(proposals, LIKELY)

    def _accept(self, proposals: list[Proposal], least: float, *, unexpected: bool = False) -> None:
        """Measure these, and keep the seams whose z-score reaches `least`."""
        tiles, backend, found = self.scan.tiles, self._refiner.channel.backend, []
        jobs = [(proposal, (tiles[proposal.first], tiles[proposal.second])) for proposal in proposals]
        most = int(max(backend.batch_bytes // 4, _TASK_PIXELS) / self.scan.typical.prod()) + 1
        for seams in in_order(
            self._refiner.measure, _chunks(jobs, min(most, _MOST_SEAMS)), backend, self._client
        ):
            found += [seam for seam in seams if seam.z_score > LIKELY or seam.likeness > _ALIKE]
            self._measured += len(seams)
            self._progress("Measuring seams", 0.35 + 0.6 * min(self._measured / (2 * len(tiles)), 1))
        found = self._credible(found) if unexpected and found else found
        self._faint |= {seam[:2]: seam for seam in found if seam.z_score <= least}
        self._add(seam for seam in found if seam.z_score > least)

    def _credible(self, seams: list[Seam]) -> list[Seam]:
        """Of seams that no layout led to: not far poorer than the scan's best, nor against a sound stage."""
        qualities = [(own.correlation, own.z_score) for own in (*self._seams.values(), *seams)]
        correlation, z_score = _USUAL * np.percentile(qualities, 75, axis=0)
        seams = [own for own in seams if own.correlation > correlation or own.z_score > z_score]
        if self.scan.stage is None or not self.confirms_stage():
            return seams
        stage = self.scan.stage @ fit_stage(self.scan.stage, self.groups, self.scan.sizes).T
        slip = _SLIP * self.scan.typical.min()
        return [own for own in seams if own.z_score > DECISIVE * SURE or stage_miss(own, stage) < slip]


def _between(some: list[int], others: list[int]) -> list[Pair]:
    return [(min(i, j), max(i, j)) for i in some for j in others]


def _chunks(jobs: list[Any], most: int) -> Iterator[list[Any]]:
    """An even number of equal parts, which keeps two or more threads busy on a small scan."""
    parts = 2 * -(-len(jobs) // (2 * most))
    edges = [len(jobs) * part // max(parts, 1) for part in range(parts + 1)]
    return (jobs[start:stop] for start, stop in pairwise(edges) if stop > start)
