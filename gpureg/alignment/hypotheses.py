"""Every pair's finalists, pass by pass, ranked as `verdict` says."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpureg.alignment import verdict
from gpureg.alignment.candidates import Candidates
from gpureg.alignment.objective import LevelObjective
from gpureg.alignment.pairs import PairSet
from gpureg.alignment.significance import z_scores
from gpureg.alignment.verdict import Verdicts
from gpureg.arrays import Flags, Floats, Integers, join_rows, put_rows, take_rows
from gpureg.geometry.matrices import translation
from gpureg.geometry.rotations import quarter_turns, small_turns

_SLIDE = 4.0  # pixels: past the width of a true peak


class Finalists(NamedTuple):
    """(pairs, k) distinct matches. A z-score of -inf marks a place that holds none."""

    matrices: Floats
    z_scores: Floats
    correlations: Floats
    overlaps: Floats
    slid: Floats  #: the highest z-score left after a small shift: all of it, along a lone straight edge


class _Standings(NamedTuple):
    """A pass's best match for each pair, and the z-score of its best rival."""

    leaders: Floats
    best: Floats
    correlations: Floats
    overlaps: Floats
    rivals: Floats


def same_answer_radii(pairs: PairSet, scales: Floats) -> Floats:
    """The root mean square distance within which two matrices are one answer."""
    return verdict.SAME_ANSWER * pairs.sides(scales) * scales


def are_same(pairs: PairSet, matrices: Floats, others: Floats) -> Flags:
    """Which of (n, k) matrices are the same answer as their pair's other one."""
    return pairs.distances(matrices, others) <= same_answer_radii(pairs, pairs.scales(others))[:, None]


def weigh(objective: LevelObjective, matches: Candidates) -> Finalists:
    """The z-score of each match, where each pair's best comes first."""
    count, steps = matches.scores.shape[1], _SLIDE * objective.level.resolutions[:, None, None]
    slides = matches.matrices[:, :1] @ translation(steps * _directions(objective.pairs.ndim))
    everything = join_rows([matches, Candidates.unscored(slides, matches.valid[:, :1])], axis=1)
    scores = objective.measure(everything, limited=False)
    overlaps = objective.overlaps(scores)
    z = z_scores(
        scores.values, overlaps ** (2 * verdict.OVERLAP_POWER) * objective.pixels[:, None], verdict.PERFECT
    )
    own, slid = np.where(matches.valid, z[:, :count], -np.inf), z[:, count:].max(axis=1, keepdims=True)
    return Finalists(
        matches.matrices, own, scores.values[:, :count], overlaps[:, :count], slid.repeat(count, axis=1)
    )


class Hypotheses:
    """Every pair's finalists so far, by the name of the pass that found them."""

    def __init__(self, pairs: PairSet) -> None:
        self._pairs, self._chance = pairs, verdict.CHANCE[pairs.ndim]
        self.finalists: dict[str, Finalists] = {}
        self._standings: dict[str, _Standings] = {}
        self._cross_checks = np.zeros(len(pairs))

    def add(self, name: str, rows: Integers, found: Finalists, least_ratio: float) -> Flags:
        """Enter a pass's finalists for some pairs, and say which of those now have a clear winner.

        With a `least_ratio`, the winner needs that too, and the pass is forgotten where there is none.
        """
        count, width = len(self._pairs), found.z_scores.shape[1]
        starts = self._pairs.rows.starts[:, None].repeat(width, axis=1)
        entered = Finalists(starts, np.full((count, width), -np.inf), *np.ones((3, count, width)))
        put_rows(entered, rows, found)
        entered = join_rows([self.finalists[name], entered], axis=1) if name in self.finalists else entered
        standings = self._standings.get(name) or _Standings(
            starts[:, 0].copy(), np.full(count, -np.inf), *np.ones((3, count))
        )
        own = self._rank(self._pairs.take(rows), take_rows(entered, rows))
        put_rows(standings, rows, own)
        decided = own.best > np.maximum(
            verdict.CLEAR_RATIO * np.maximum(own.rivals, self._chance), least_ratio * own.rivals
        )
        if least_ratio:
            entered.z_scores[rows[~decided]] = standings.best[rows[~decided]] = -np.inf
        self.finalists[name], self._standings[name] = entered, standings
        return np.asarray(decided)

    def leaders(self, rows: Integers) -> Candidates:
        """The best match of each pass, for these pairs."""
        if not self._standings:
            return Candidates(self._pairs.rows.starts[rows, None][:, :0], np.empty((len(rows), 0)))
        return Candidates(*take_rows(self._by_pass(), rows)[:2])

    def matches(self, rows: Integers) -> Candidates:
        """All the finalists of these pairs, with their z-scores."""
        return join_rows(
            [Candidates(f.matrices[rows], f.z_scores[rows]) for f in self.finalists.values()], axis=1
        )

    def ties(self, rows: Integers) -> Candidates:
        """The finalists that a pass cannot tell from its best."""
        passes = (Candidates(f.matrices[rows], f.z_scores[rows]) for f in self.finalists.values())
        tied = [
            Candidates.unscored(
                own.matrices,
                own.valid & (verdict.CLEAR_RATIO * own.scores >= own.scores.max(axis=1)[:, None]),
            )
            for own in passes
        ]
        return join_rows(tied, axis=1)

    def likes(self, answers: Floats) -> Candidates:
        """Every pair's finalists that are not its answer, but correlate well."""
        matches = self.matches(np.arange(len(answers)))
        correlations = np.concatenate([own.correlations for own in self.finalists.values()], axis=1)
        others = matches.valid & ~are_same(self._pairs, matches.matrices, answers)
        return Candidates.unscored(matches.matrices, others & (correlations > verdict.LIKE))

    def cross_check(self, rows: Integers, objective: LevelObjective, leaders: Floats) -> None:
        """Note how far another metric puts each pair's leader above or below every other finalist."""
        matches = self.matches(rows)
        scores = np.maximum(objective.measure(matches, weighted=True).values, 1e-9)
        same = are_same(objective.pairs, matches.matrices, leaders)
        ours, others = (scores.max(axis=1, where=matches.valid & own, initial=0) for own in (same, ~same))
        excess = np.minimum(ours / np.maximum(others, 1e-9) - 1, verdict.MOST_CROSS_CHECK)
        self._cross_checks[rows] = np.where(others > 0, excess, 0)

    def verdicts(self) -> Verdicts:
        """The clear winner of one pass, or else the match that most passes back."""
        by_pass, rows = self._by_pass(), np.arange(len(self._pairs))
        ratios = by_pass.best / np.maximum(by_pass.rivals, self._chance)
        chosen, reliable = ratios.argmax(axis=1), ratios.max(axis=1) > verdict.CLEAR_RATIO
        reasons = np.full(len(rows), verdict.NO_OVERLAP, object)
        reasons[reliable] = [
            f"the match is {ratio:.1f} times as strong as any other placement"
            for ratio in ratios[reliable].max(axis=1).tolist()
        ]
        found = ratios.max(axis=1) > -np.inf
        if len(unclear := np.flatnonzero(found & ~reliable)):
            chosen[unclear], reliable[unclear], reasons[unclear] = self._combine(
                unclear, take_rows(by_pass, unclear)
            )
        matrices = np.where(found[:, None, None], by_pass.leaders[rows, chosen], self._pairs.rows.starts)
        return Verdicts(
            matrices, reliable, np.fmax(ratios[rows, chosen], 0), by_pass.correlations[rows, chosen], reasons
        )

    def _combine(self, rows: Integers, by_pass: _Standings) -> tuple[Integers, Flags, NDArray[np.object_]]:
        """For pairs that no pass decides alone: the best backed pass, whether that is enough, and why."""
        pairs, (leaders, best, _, overlaps, rivals) = self._pairs.take(rows), by_pass
        ran = best > -np.inf
        backing = np.where(
            ran, np.maximum(best / np.maximum(rivals, verdict.TOGETHER * self._chance) - 1, 1e-3 * best), 0
        )
        agreeing = (are_same(pairs, leaders, leaders[:, k]) for k in range(best.shape[1]))
        support = np.column_stack([(backing * same).sum(axis=1) for same in agreeing])
        chosen = np.arange(len(rows)), np.where(ran, support + 1e-6 * backing, -1).argmax(axis=1)
        # Passes can outvote chance, but all see the same real rival, and the same long edge in a sliver.
        backed = (support[chosen] + self._cross_checks[rows]) * np.sqrt(overlaps[chosen]) > verdict.SUPPORT
        reliable, strong = (
            backed & (rivals[chosen] < verdict.REAL * self._chance),
            best[chosen] > verdict.CLEAR_RATIO * self._chance,
        )
        return (
            chosen[1],
            reliable,
            np.select([reliable, strong], [verdict.FAINT, verdict.AMBIGUOUS], verdict.UNRELATED).astype(
                object
            ),
        )

    def _by_pass(self) -> _Standings:
        return _Standings(
            *(np.stack(column, axis=1) for column in zip(*self._standings.values(), strict=True))
        )

    def _rank(self, pairs: PairSet, finalists: Finalists) -> _Standings:
        z = finalists.z_scores
        leader = Finalists(*(column[np.arange(len(z)), z.argmax(axis=1)] for column in finalists))
        # A smaller overlap is no excuse for overruling a real likeness: that would pick one period
        # of a pattern with confidence.
        shortfalls = np.maximum(leader.overlaps[:, None] / np.maximum(finalists.overlaps, 1e-9), 1)
        adjusted = z + np.maximum(z - verdict.REAL * self._chance, 0) * (
            shortfalls**verdict.OVERLAP_POWER - 1
        )
        others = ~are_same(pairs, finalists.matrices, leader.matrices)
        rivals = np.maximum(adjusted.max(axis=1, where=others, initial=0), leader.slid)
        return _Standings(*leader[:4], rivals)


@cache
def _directions(ndim: int) -> Floats:
    """About 24 evenly spread unit vectors."""
    return np.asarray((quarter_turns(ndim) @ small_turns(ndim, 24)[:, None])[..., 0].reshape(-1, ndim))
