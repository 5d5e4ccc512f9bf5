"""From a frame's features to rough poses: find like entries, let them vote, and refine the winners."""

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import DESCRIPTOR_LENGTH
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.tracking.place_entries import Entries, in_world, likeness
from capsule_pose_ros.tracking.place_voting import POINT, RANGE, RAY, cast_votes, count_once, new_ballots, propose
from capsule_pose_ros.vision.features import Features
from capsule_pose_ros.vision.matching import matches_at
from capsule_pose_ros.vision.resection import resect


class PlaceMatchSettings(NamedTuple):
    """Which matches make a pose. They may be lax, since the alignment checks each pose."""

    # Each feature is matched with so many entries, if they are this alike.
    neighbours: int = 12
    min_likeness: float = 0.5
    # The log odds that a match is right, up to a constant. They rise with its likeness, and with the log of how often
    # its entry was seen. They fall with the likeness of the feature's last match, since a fold is like all folds.
    likeness_odds: float = 11.0
    count_odds: float = 0.48
    crowd_odds: float = -7.3
    # A match's vote is 1 at these odds, and grows by this much for each unit of them.
    usual_odds: float = 3.5
    vote_per_odds: float = 0.15
    # A pose is refined on the matches that it misses by no more than this many times what a voter may.
    gathering_slack: float = 1.6
    # Those that it misses by less than this many times that speak for no other place.
    explained_slack: float = 3.0
    # A second place is a rival when it has this share of the first's votes.
    rival_share: float = 0.5


PLACE_MATCHING = PlaceMatchSettings()
# The refinement takes a feature to be as good as a pixel of this camera.
REFINING_MATRIX = np.diag([100.0, 100.0, 1.0])
REFINING_SLACKS_PX = np.array([2.0, 1.0, 0.5])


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
    order = np.argsort(-odds)[: effort.matches]
    rows, frames_m = in_world(entries, chosen[order], landmarks.patches, landmarks.ids)
    kept = np.flatnonzero((rows >= 0) if wanted is None else (rows >= 0) & wanted[rows])
    order, rows = order[kept], rows[kept]
    weights = 1 + PLACE_MATCHING.vote_per_odds * (odds[order] - PLACE_MATCHING.usual_odds)
    ballots = new_ballots(features, owners[order], weights, frames_m[kept])
    poses, scores = propose(ballots, min(effort.seeds, len(kept)))
    places: list[Place] = []
    needed, votes = effort.min_votes, np.empty(len(kept), np.float32)
    while len(places) < 2 and scores.max(initial=0) >= needed:
        best = scores.argmax()
        pose = _refined(ballots, poses[best], votes)
        matrix = pose.matrix.astype(np.float32)
        cast_votes(ballots, matrix, 1.0, votes)
        needed = max(needed, PLACE_MATCHING.rival_share * count_once(ballots, votes))
        places.append(Place(pose, rows[votes > 0]))
        cast_votes(ballots, matrix, PLACE_MATCHING.explained_slack, votes)
        scores[votes[: len(scores)] > 0] = scores[best] = 0
    return places


def _refined(ballots: np.ndarray, camera_T_world: np.ndarray, votes: np.ndarray) -> Pose:
    cast_votes(ballots, camera_T_world, PLACE_MATCHING.gathering_slack, votes)
    count_once(ballots, votes)
    voters = ballots[:, votes > 0]
    matches = matches_at((REFINING_MATRIX[0, 0] * voters[RAY : RAY + 2] / voters[RAY + 2]).T, 1.0)
    start, points_m = Pose.from_matrix(camera_T_world.astype(float)), voters[POINT : POINT + 3].T.copy()
    strides = np.array(3 * [float(voters[RANGE, 0])] + 3 * [1.0])
    return resect(REFINING_MATRIX, start, points_m, matches, REFINING_SLACKS_PX, strides).camera_T_world


@kernel
def _nearest(
    features: Features, entries: Entries, starts: np.ndarray, probes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of a feature and an entry, and the log odds of each."""
    descriptors, word_scores, known, tuned = (
        features.descriptors,
        features.word_scores,
        entries.descriptors,
        PLACE_MATCHING,
    )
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


@kernel
def _insert(items: np.ndarray, scores: np.ndarray, item: int, score: float) -> None:
    """Into a list that is sorted by falling score, whose last item drops out."""
    k = len(items) - 1
    while k and scores[k - 1] < score:
        items[k], scores[k], k = items[k - 1], scores[k - 1], k - 1
    items[k], scores[k] = item, score
