"""Maps that grow while the camera turns on the spot, or the wall moves."""

import numpy as np
from planting import RetimedPath
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.estimate import Tolerances, error_bounds
from capsule_pose_ros.evaluation.prediction import predict
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.simulation.anatomy import Anatomy
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.conditions import Conditions
from capsule_pose_ros.simulation.motion import CameraPath


class Turning(CameraPath):
    """Stays at the start of that path, and turns by that rotation vector in a second."""

    def __init__(self, path, rate_deg_s=(0, 60, 0)):
        self._path, self._rate = path, np.radians(rate_deg_s)

    def trajectory(self, stamps_ns):
        poses = self._path.trajectory(0 * stamps_ns)
        turns = Rotation.from_rotvec(np.outer(1e-9 * stamps_ns, self._rate))
        return type(poses)(stamps_ns, poses.positions_m, (poses.rotations * turns).as_quat())


def turn_errors_rad(prediction, capsule):
    """Since the first pose, so that no fit is needed."""
    turns = capsule.path.trajectory(prediction.poses.stamps_ns).rotations * prediction.poses.rotations.inv()
    return (turns * turns[0].inv()).magnitude()


def test_a_turn_on_the_spot_starts_a_map_and_keeps_the_walls_distance():
    capsule = SimulatedCapsule(seed=7)
    capsule.path, localizer = Turning(capsule.path), Localizer(None, capsule.camera)
    prediction = predict(localizer, capsule.frames(capsule.stamps_ns(36, 10)))
    assert prediction.posed[4:].all()
    assert turn_errors_rad(prediction, capsule).max() < np.radians(3.5)
    assert np.linalg.norm(prediction.poses.positions_m, axis=1).max() < 0.002
    assert 0.025 < localizer._world._piece.update.depth_m < 0.065


def test_a_fast_turn_with_a_shutter_that_is_not_known_yet_gives_no_turned_pose():
    capsule = SimulatedCapsule(seed=7, conditions=Conditions(readout_s=0.025))
    capsule.path = RetimedPath(Turning(capsule.path, (150, 0, 0)), lambda t: 0.35 * t + 0.65 * np.maximum(t - 0.5, 0))
    prediction = predict(Localizer(None, capsule.camera), capsule.frames(capsule.stamps_ns(36, 15)))
    assert prediction.posed[5:9].all()
    assert turn_errors_rad(prediction, capsule).max() < np.radians(4)


def test_a_swaying_wall_is_followed_and_the_bounds_hold_its_drift():
    capsule = SimulatedCapsule(seed=7, anatomy=Anatomy(deformation_m=0.001))
    frames = list(capsule.frames(capsule.stamps_ns(40, 10)))
    lenient = predict(Localizer(None, capsule.camera, Tolerances(0.1, 1.0)), frames[:22])
    assert lenient.posed[8:].mean() > 0.8
    errors_rad, bounds_rad = turn_errors_rad(lenient, capsule), error_bounds(lenient.covariances)[:, 1]
    assert errors_rad[-6:].max() > np.radians(2) and (errors_rad < bounds_rad)[-6:].all()
    # Nor does a new piece of map forget that the wall moves.
    localizer = Localizer(None, capsule.camera)
    assert not any([localizer.localize(frame).fix for frame in frames][20:])
