"""The simulator's start-up time and frame rate on one thread, in CPU time.

python benchmarks/simulator.py
"""

import time
from functools import partial

import cv2

from capsule_pose_ros.simulation.anatomy import Anatomy, Peristalsis
from capsule_pose_ros.simulation.cameras import CAMERAS
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.conditions import DIRTY, SENSOR

FRAMES = 100
CAPSULES = {
    **{name: partial(SimulatedCapsule, name) for name in CAMERAS},
    "--realistic": SimulatedCapsule.realistic,
    "--realistic --dirty": partial(SimulatedCapsule, motion="lying", conditions=SENSOR | DIRTY),
    "--stereo": partial(SimulatedCapsule, baseline_m=0.004),
    "--deformation 1": partial(SimulatedCapsule, anatomy=Anatomy(deformation_m=0.001)),
    "--peristalsis": partial(SimulatedCapsule, anatomy=Anatomy(peristalsis=Peristalsis())),
}


def main() -> None:
    cv2.setNumThreads(1)
    SimulatedCapsule(conditions=DIRTY).image(0.0)
    for name, make in CAPSULES.items():
        start_s = time.thread_time()
        capsule = make()
        ready_s = time.thread_time()
        for _ in capsule.frames(capsule.stamps_ns(FRAMES, rate_hz=2)):
            pass
        rate_hz = FRAMES / (time.thread_time() - ready_s)
        print(f"{name:<20} ready in {ready_s - start_s:.2f} s, {rate_hz:.0f} frames/s")


if __name__ == "__main__":
    main()
