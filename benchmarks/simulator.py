"""The simulator's start-up time and frame rate on one thread, in CPU time.

python benchmarks/simulator.py
"""

import time

import cv2

from capsule_pose_ros.simulation.cameras import CAMERAS
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.stomach import Anatomy

FRAMES = 200


def main() -> None:
    cv2.setNumThreads(1)
    SimulatedCapsule().image(0.0)
    for name, deformation_mm in [*((name, 0) for name in CAMERAS), ("naneye", 1)]:
        start_s = time.thread_time()
        capsule = SimulatedCapsule(name, anatomy=Anatomy(deformation_m=deformation_mm * 1e-3))
        ready_s = time.thread_time()
        for _ in capsule.frames(capsule.stamps_ns(FRAMES, rate_hz=2)):
            pass
        rate_hz = FRAMES / (time.thread_time() - ready_s)
        print(f"{name:<9} wall sways {deformation_mm} mm: ready in {ready_s - start_s:.2f} s, {rate_hz:.0f} frames/s")


if __name__ == "__main__":
    main()
