"""The day of docs/rig.md, by its commands, against a simulated rig whose secrets the commands never see.

    python benchmarks/rig_day.py OUT [--minutes M]

Takes about 4.5 minutes plus the training, and 2 GB of disk. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from capsule_pose_ros.core.metrics import pose_errors
from capsule_pose_ros.core.pose import LINK_T_OPTICAL
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.atomic import check_output
from capsule_pose_ros.formats.messages import frame_from_message, pose_from_message, stamp_ns
from capsule_pose_ros.formats.rig import read_rig
from capsule_pose_ros.ros.environment import take_own_domain, tune_process
from capsule_pose_ros.simulation import rig as secrets
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.motion import CameraPath
from capsule_pose_ros.simulation.rig import SimulatedRig

TARGETS = {"offset_mm": 0.3, "offset_deg": 0.3, "latency_ms": 2.0, "stamp_ms": 2.0, "live_median_mm": 1.0}
START_TIMEOUT_S = 300.0


class ToAndFro(CameraPath):
    """Goes back and forth over a few seconds of a path, which a short recording can cover."""

    def __init__(self, path: CameraPath, stretch_s: float) -> None:
        self._path, self._half_ns = path, stretch_s * 5e8

    def trajectory(self, stamps_ns: np.ndarray) -> Trajectory:
        along = self._path.trajectory((self._half_ns * (1 + np.sin(stamps_ns / self._half_ns))).astype(np.int64))
        return Trajectory(stamps_ns, along.positions_m, along.quats_xyzw)


def command(words: str) -> list[str]:
    print(f"\n$ capsule-pose {words}", flush=True)
    return [sys.executable, "-m", "capsule_pose_ros", *words.split()]


def devices(rig: SimulatedRig) -> str:
    bodies = f"body:={secrets.BODY} phantom_body:={secrets.PHANTOM_BODY}"
    return f"camera:=naneye source:={rig.source} mocap:={rig.mocap} {bodies}"


def watch(graph: subprocess.Popen, rig: SimulatedRig, seconds: float) -> dict[str, float]:
    """Scores the published poses against the true pose at each frame's true exposure. No pose is a failure."""
    import rclpy
    from diagnostic_msgs.msg import DiagnosticStatus
    from geometry_msgs.msg import PoseStamped
    from sensor_msgs.msg import Image
    from std_msgs.msg import Float64

    images, poses, reported_m, statuses = {}, {}, [], []

    def start_ns() -> int:
        return max(statuses[0][0], min(images)) + 10**9

    def on_image(message: Image) -> None:
        frame = frame_from_message(message)
        images[frame.stamp_ns] = rig.exposures_ns[rig.fingerprint(frame.image_bgr)]

    def on_pose(message: PoseStamped) -> None:
        poses[stamp_ns(message.header.stamp)] = pose_from_message(message.pose) @ LINK_T_OPTICAL

    def on_status(status: DiagnosticStatus) -> None:
        """From the first image that was localized, whether or not the capsule was found in it."""
        if (state := status.message.partition(":")[0]) in ("tracking", "lost"):
            statuses.append((time.time_ns(), state == "tracking"))

    tune_process()
    rclpy.init()
    node = rclpy.create_node("rig_day")
    node.create_subscription(Image, "camera/image_raw", on_image, 50)
    node.create_subscription(PoseStamped, "capsule/pose", on_pose, 50)
    node.create_subscription(Float64, "mocap/position_error", lambda message: reported_m.append(message.data), 50)
    node.create_subscription(DiagnosticStatus, "capsule/status", on_status, 50)
    give_up_s = time.monotonic() + START_TIMEOUT_S + seconds
    # Scoring starts a second after the camera and the localizer have been heard.
    while not (statuses and images and reported_m and time.time_ns() > start_ns() + (seconds + 1) * 1e9):
        if graph.poll() is not None or time.monotonic() > give_up_s:
            raise SystemExit("The live graph did not run.")
        rclpy.spin_once(node, timeout_sec=0.1)
    rclpy.shutdown()

    stamps = [stamp for stamp in images if 0 <= stamp - start_ns() < seconds * 1e9]
    posed = [stamp for stamp in stamps if stamp in poses]
    truth = (secrets.MOCAP_T_PHANTOM.inverse() @ rig.camera_pose(images[stamp]) for stamp in posed)
    errors = pose_errors(Trajectory.from_poses(posed, map(poses.get, posed)), Trajectory.from_poses(posed, truth))
    median_m, median_rad = (np.median([*each, *[np.inf] * (len(stamps) - len(posed))]) for each in errors)
    return {
        "stamp_ms": np.median([abs(stamp - images[stamp]) for stamp in stamps]) / 1e6,
        "live_frames": len(stamps),
        "live_share_published": len(posed) / len(stamps),
        "live_share_tracking": np.mean([is_tracking for at_ns, is_tracking in statuses if at_ns > start_ns()]),
        "live_median_mm": median_m * 1e3,
        "live_median_deg": np.degrees(median_rad),
        "live_worst_published_mm": errors[0].max(initial=0) * 1e3,
        "mocap_node_median_mm": np.median(reported_m) * 1e3,
    }


def run_day(options: argparse.Namespace) -> dict[str, float]:
    def succeeds(words: str) -> bool:
        return subprocess.run(command(words), cwd=options.out, check=False).returncode == 0

    def run(words: str) -> None:
        if not succeeds(words):
            raise SystemExit("The day stops here, as that command failed.")

    def capsule(seed: int) -> SimulatedCapsule:
        simulated = SimulatedCapsule(seed=0 if options.stretch else seed)
        if options.stretch:
            simulated.path = ToAndFro(simulated.path, options.stretch)
        return simulated

    with SimulatedRig(options.seed) as rig:
        run("calibrate board --out board.svg")
        run(f"record board_bag --seconds {options.board_seconds:g} {devices(rig)}")
        run("calibrate camera board_bag --out camera.yaml")
        run("calibrate rig board_bag --calibration camera.yaml --out rig.yaml")
        rig.show_stomach(capsule(options.seed))
        run(f"record phantom_bag --seconds {options.phantom_seconds:g} {devices(rig)} calibration:=camera.yaml")
    run("import phantom_bag phantom_run --rig rig.yaml")
    run(f"train phantom_run --out my_phantom --minutes {options.minutes:g}")

    with SimulatedRig(options.seed) as rig:
        rig.show_stomach(capsule(options.seed + 1))
        settings = f"{devices(rig)} calibration:=camera.yaml rig:=rig.yaml model:=my_phantom"
        # On a busy machine `doctor` rightly objects to the frame rate, so its verdict is shown but not required.
        if not options.stretch:
            succeeds(f"doctor {settings}")
        with subprocess.Popen(command(f"localize {settings}"), cwd=options.out) as graph:
            try:
                live = watch(graph, rig, options.live_seconds)
            finally:
                graph.send_signal(signal.SIGINT)

    found = read_rig(options.out / "rig.yaml")
    miss = secrets.MARKER_T_CAMERA.inverse() @ found.marker_T_camera
    return {
        "offset_mm": np.linalg.norm(miss.position_m) * 1e3,
        "offset_deg": np.degrees(np.linalg.norm(miss.rotvec_rad)),
        "latency_ms": abs(found.camera_latency_ns - secrets.LATENCY_NS) / 1e6,
    } | live


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="a new folder for the day's files")
    parser.add_argument("--minutes", type=float, default=3.0, help="of training")
    parser.add_argument("--board-seconds", type=float, default=30.0)
    parser.add_argument("--phantom-seconds", type=float, default=150.0)
    parser.add_argument("--live-seconds", type=float, default=43.0, help="on a path that was not recorded")
    parser.add_argument("--stretch", type=float, metavar="S", help="record and go live on the same S seconds of a path")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    check_output(options.out)
    options.out.mkdir(parents=True, exist_ok=True)
    # The stand-in must stay off a lab's network, and must not pick up the calibration of its real camera.
    os.environ["ROS_HOME"] = str(options.out.resolve() / "ros")
    take_own_domain()

    figures = {name: round(float(value), 3) for name, value in run_day(options).items()}
    (options.out / "figures.json").write_text(json.dumps(figures, indent=2))
    print("\nErrors against the simulated rig's truth:")
    missed = [name for name, limit in TARGETS.items() if not figures[name] <= limit]
    for name, value in figures.items():
        verdict = f"  {'MISSES' if name in missed else 'meets'} {TARGETS[name]:g}" if name in TARGETS else ""
        print(f"{name:<26}{value:>9g}{verdict}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
