"""Makes the shipped model from that of release 0.1.0, whose landmarks stay exactly as they are.

    python benchmarks/shipped_model.py PHANTOM_OF_0.1.0 OUT

Six simulated paths give it a place index, colours, and patches of the wall that it lacked. `train --from` alone would
also average the old patches anew, from far fewer views than they had, and would keep the old `variance_scale`, which
is wider than the tracker needs.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from runs import simulate_runs
from scipy.spatial import KDTree

from capsule_pose_ros.cli.main import main as capsule_pose
from capsule_pose_ros.formats.model import read_model, write_model
from capsule_pose_ros.formats.model_parts import MIN_VARIANCE_SCALE, MapModel
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.tracking.places import Places


def with_old_patches(grown: MapModel, old: MapModel) -> MapModel:
    before, after = Map.from_arrays(old.arrays), Map.from_arrays(grown.arrays)
    added = after.select(after.ids >= before.next_id)
    landmarks = Map(before.patches.joined(added.patches), np.append(before.ids, added.ids), after.next_id)
    colours_rgb = grown.arrays.colours_rgb[KDTree(after.points_m).query(landmarks.points_m)[1]]
    arrays = replace(grown.arrays, **vars(landmarks.to_arrays()), colours_rgb=colours_rgb)
    card = replace(grown.card, training=grown.card.training | {"patches": len(landmarks)})
    return replace(grown, card=card, arrays=arrays, places=Places.of(grown).to_arrays(landmarks))


if __name__ == "__main__":
    old, out = map(Path, sys.argv[1:])
    motions = {"steered": (21, 22), "tumbling": (23, 24), "lying": (25, 26)}
    runs = [run for name, seeds in motions.items() for run in simulate_runs(out, seeds, 300, 6, "--motion", name)]
    base, grown, model = out / "base", out / "grown", read_model(old)
    write_model(base, replace(model, settings=replace(model.settings, variance_scale=MIN_VARIANCE_SCALE)))
    capsule_pose(["train", *(str(run.folder) for run in runs), "--from", str(base), "--out", str(grown)])
    write_model(out / "phantom", with_old_patches(read_model(grown), model))
