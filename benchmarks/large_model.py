"""A model that is several times the size of the shipped one."""

from dataclasses import replace
from functools import reduce

import numpy as np

from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.formats.model_parts import MapModel, PlaceArrays
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.vision.patches import Patches


def large_model(copies: int) -> MapModel:
    """So many of its stomach in a stack. Only the first can be recognized: the others' descriptors are scrambled."""
    model = read_model("phantom")
    arrays, places, first = model.arrays, model.places, Map.from_arrays(model.arrays)
    lifts_m = np.float32([[0, 0, each * np.ptp(first.points_m[:, 2])] for each in range(copies)])
    stack = (first.patches._replace(points_m=first.points_m + lift_m) for lift_m in lifts_m)
    landmarks = Map.empty().extended(reduce(Patches.joined, stack)).to_arrays()
    viewpoints = np.concatenate([arrays.viewpoints + np.outer(lift_m, np.float32([0, 0, 0, 1])) for lift_m in lifts_m])
    colours_rgb = np.tile(arrays.colours_rgb, (copies, 1))

    entries, copy = np.divmod(np.arange(copies * len(places.words)), copies)
    descriptors = np.stack([np.roll(places.descriptors, each, axis=1) for each in range(copies)])[copy, entries]
    ids = first.rows_of(places.landmark_ids)[entries] + copy * len(first)
    return replace(
        model,
        arrays=replace(arrays, **vars(landmarks), viewpoints=viewpoints, colours_rgb=colours_rgb),
        places=PlaceArrays(places.words[entries], descriptors, ids, places.frames[entries], places.counts[entries]),
    )
