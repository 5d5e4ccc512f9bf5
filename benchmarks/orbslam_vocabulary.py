"""A vocabulary for ORB-SLAM3, clustered from ORB descriptors, for where the published one is not at hand."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from capsule_pose_ros.formats.atomic import whole

BRANCHES, LEVELS = 10, 5
FEATURES = 1000
CRITERIA = (cv2.TERM_CRITERIA_MAX_ITER, 6, 0.0)


def write_vocabulary(path: Path, images: Iterable[np.ndarray]) -> None:
    """DBoW2's text format: a line a node, with its parent, a leaf flag, 32 bytes and an inverse document frequency."""
    detector = cv2.ORB.create(FEATURES, fastThreshold=7)
    found = [each for image in images if (each := detector.detectAndCompute(image, None)[1]) is not None]
    descriptors, owners = np.concatenate(found), np.repeat(np.arange(len(found)), list(map(len, found)))
    lines = [f"{BRANCHES} {LEVELS} 0 0"]
    cv2.setRNGSeed(0)

    def split(parent: int, rows: np.ndarray, level: int) -> None:
        bits = np.unpackbits(descriptors[rows], axis=1).astype(np.float32)
        _, labels, centres = cv2.kmeans(bits, BRANCHES, None, CRITERIA, 1, cv2.KMEANS_PP_CENTERS)
        for label, centre in enumerate(np.packbits(centres > 0.5, axis=1)):
            members = rows[labels[:, 0] == label]
            is_leaf = level == LEVELS or len(members) <= BRANCHES
            weight = np.log(len(found) / max(len(set(owners[members])), 1)) if is_leaf else 0
            lines.append(f"{parent} {int(is_leaf)} {' '.join(map(str, centre))} {weight:.5f}")
            if not is_leaf:
                split(len(lines) - 1, members, level + 1)

    split(0, np.arange(len(descriptors)), 1)
    with whole(path) as draft:
        # Its reader would take a last, empty line for a node.
        draft.write_text("\n".join(lines))
