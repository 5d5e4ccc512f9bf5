"""From a frame's features to rough poses: find like entries, let them vote, and refine the winners."""

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import DESCRIPTOR_LENGTH
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.runtime.kernel import kernel, kernel_part
from capsule_pose_ros.tracking.place_entries import Entries, likeness, place_entry
from capsule_pose_ros.tracking.place_voting import POINT, RANGE, RAY, cast_votes, count_once, new_ballots, propose
from capsule_pose_ros.vision.features import Features
from capsule_pose_ros.vision.matching import MATCH
from capsule_pose_ros.vision.patches import Patches
from capsule_pose_ros.vision.resection import resect_in_place


class PlaceMatchSettings(NamedTuple):
    """Which matches make a pose. They may be lax, since the alignment checks each pose."""

    # Each feature is matched with so many entries, if they are this alike.
    neighbours: int = 12
    min_likeness: float = 0.5
    # The log odds that a match is right, up to a constant. They rise with its likeness, and with the log of how often
    # its entry was seen. They fall with the likeness of the feature's last match, since a fold is like all folds.
    # These are a logistic fit to frames of the simulator's dirty capsule.
    likeness_odds: float = 20.0
    count_odds: float = 0.7
    crowd_odds: float = -14.5
    # A match's vote is 1 at these odds, and grows by this much for each unit of them.
    usual_odds: float = 5.5
    vote_per_odds: float = 0.085
    # A pose is refined on the matches that it misses by no more than this many times what a voter may.
    gathering_slack: float = 1.6
    # A feature is off by about this angle, and by so many times that more in each step of the refinement.
    sigma_rad: float = 0.01
    refining_slacks: tuple[float, ...] = (2.0, 1.0, 0.5)
    # Those that it misses by less than this many times that speak for no other place.
    explained_slack: float = 3.0
    # A second place is a rival when it has this share of the first's votes.
    rival_share: float = 0.5


PLACE_MATCHING = PlaceMatchSettings()


class Effort(NamedTuple):
    """Each feature is sought under its `probes` nearest words.

    The likeliest `matches` vote on poses through the first `seeds` of them. A place needs `min_votes`.
    """

    probes: int
    matches: int
    seeds: int
    min_votes: float


class Place(NamedTuple):
    """`rows` are the landmarks beside the features that bear the pose out."""

    camera_T_world: Pose
    rows: np.ndarray


def find_places(
    features: Features, entries: Entries, starts: np.ndarray, landmarks: Map, effort: Effort, wanted: np.ndarray | None
) -> list[Place]:
    """The likeliest place, and any rival. `starts` gives each word's first entry."""
    owners, chosen, odds = _nearest(features, entries, starts, effort.probes)
    is_wanted = np.ones(len(landmarks), bool) if wanted is None else wanted
    order = np.argsort(-odds)
    kept, rows, frames_m = _placed(entries, chosen, order, landmarks.patches, landmarks.ids, is_wanted, effort.matches)
    weights = 1 + PLACE_MATCHING.vote_per_odds * (odds[kept] - PLACE_MATCHING.usual_odds)
    ballots = new_ballots(features, owners[kept], weights, frames_m)
    poses, scores = propose(ballots, min(effort.seeds, len(kept)))
    winners = zip(*_winners(ballots, poses, scores, effort.min_votes), strict=True)
    return [Place(Pose.from_matrix(poses[seed]), rows[votes > 0]) for seed, votes in winners]


@kernel
def _placed(
    entries: Entries,
    chosen: np.ndarray,
    order: np.ndarray,
    patches: Patches,
    ids: np.ndarray,
    is_wanted: np.ndarray,
    most: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first of `order` whose chosen entries have a landmark that is wanted: they, its row, and their frames."""
    kept, rows, frames_m = np.empty(most, np.int64), np.empty(most, np.int64), np.empty((most, 3, 3))
    axes_m, count = np.empty((3, 3)), 0
    for match in order:
        if count == most:
            break
        kept[count], rows[count] = match, place_entry(entries, chosen[match], patches, ids, axes_m, frames_m[count])
        count += rows[count] >= 0 and is_wanted[rows[count]]
    return kept[:count], rows[:count], frames_m[:count]


@kernel
def _winners(
    ballots: np.ndarray, poses: np.ndarray, scores: np.ndarray, needed: float
) -> tuple[np.ndarray, np.ndarray]:
    """Which is the best pose and which any rival, and the votes for them. Refines those, and uses up the `scores`."""
    winners, votes, count = np.empty(2, np.int64), np.empty((3, ballots.shape[1]), np.float32), 0
    while count < 2 and len(scores) and scores[scores.argmax()] >= needed:
        best = scores.argmax()
        pose, own, explained = poses[best], votes[count], votes[2]
        _refine(ballots, pose, own)
        cast_votes(ballots, pose, 1.0, own)
        needed = max(needed, PLACE_MATCHING.rival_share * count_once(ballots, own))
        cast_votes(ballots, pose, PLACE_MATCHING.explained_slack, explained)
        for seed in range(len(scores)):
            scores[seed] *= seed != best and not explained[seed]
        winners[count], count = best, count + 1
    return winners[:count], votes[:count]


@kernel
def _refine(ballots: np.ndarray, camera_T_world: np.ndarray, votes: np.ndarray) -> None:
    """In place. The matches are in the pixels of a camera in which a feature is off by one."""
    cast_votes(ballots, camera_T_world, PLACE_MATCHING.gathering_slack, votes)
    count_once(ballots, votes)
    points_m, matches = np.empty((len(votes), 3), np.float32), np.empty(len(votes), MATCH)
    strides, count = np.ones(6), 0
    for i in range(len(votes)):
        if votes[i]:
            match, depth = matches[count], ballots[RAY + 2, i] * PLACE_MATCHING.sigma_rad
            match["x"], match["y"] = ballots[RAY, i] / depth, ballots[RAY + 1, i] / depth
            match["xx"], match["xy"], match["yy"] = 1.0, 0.0, 1.0
            for j in range(3):
                points_m[count, j], strides[j] = ballots[POINT + j, i], ballots[RANGE, i]
            count += 1
    matrix, slacks_px = np.zeros((3, 3)), np.array(PLACE_MATCHING.refining_slacks)
    matrix[0, 0] = matrix[1, 1] = 1 / PLACE_MATCHING.sigma_rad
    resect_in_place(matrix, camera_T_world, points_m[:count], matches[:count], slacks_px, strides)


@kernel
def _nearest(
    features: Features, entries: Entries, starts: np.ndarray, probes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of a feature and an entry, and the log odds of each."""
    descriptors, word_scores, known = features.descriptors, features.word_scores, entries.descriptors
    tuned = PLACE_MATCHING
    count, neighbours, size = 0, tuned.neighbours, len(descriptors) * tuned.neighbours
    owners, chosen, odds = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size)
    words, nearness = np.empty(probes, np.int64), np.empty(probes, np.float32)
    rows, scores = np.empty(neighbours, np.int64), np.empty(neighbours, np.float32)
    for feature in range(len(descriptors)):
        words[:], nearness[:], rows[:] = 0, -2, -1
        scores[:], descriptor = tuned.min_likeness * DESCRIPTOR_LENGTH**2, descriptors[feature]
        for word in range(word_scores.shape[1]):
            if word_scores[feature, word] > nearness[probes - 1]:
                _insert(words, nearness, word, word_scores[feature, word])
        for near in words:
            for row in range(np.uint64(starts[near]), np.uint64(starts[near + 1])):
                score = np.float32(likeness(known, row, descriptor))
                if score > scores[neighbours - 1]:
                    _insert(rows, scores, np.int64(row), score)  # type: ignore[arg-type]
        for k in range(neighbours):
            if rows[k] >= 0:
                alike = (tuned.likeness_odds * scores[k] + tuned.crowd_odds * scores[-1]) / DESCRIPTOR_LENGTH**2
                odds[count] = alike + tuned.count_odds * np.log(entries.counts[rows[k]])
                owners[count], chosen[count], count = feature, rows[k], count + 1
    return owners[:count], chosen[:count], odds[:count]


@kernel_part
def _insert(items: np.ndarray, scores: np.ndarray, item: int, score: float) -> None:
    """Into a list that is sorted by falling score, whose last item drops out."""
    k = len(items) - 1
    while k and scores[k - 1] < score:
        items[k], scores[k], k = items[k - 1], scores[k - 1], k - 1
    items[k], scores[k] = item, score
