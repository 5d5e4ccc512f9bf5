"""Time and peak memory of each command and of the Python API, on small, usual and tenfold inputs.

    python benchmarks/commands.py WORK [NAME ...] [--frames N ...]

Each input is made once, in WORK, and all of them take 8 GB. `live.py` times the nodes and their topics.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from large_model import large_model
from recordings import write_bag, write_motive, write_video
from runs import simulate_runs

from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.model import write_model
from capsule_pose_ros.formats.rig import Rig, format_rig
from capsule_pose_ros.formats.run import Run, write_run
from capsule_pose_ros.formats.tum import format_tum
from capsule_pose_ros.ros.environment import stay_on_this_machine
from capsule_pose_ros.runtime.process import limit_thread_pools
from capsule_pose_ros.simulation.board import SQUARE_M, HandPath, SimulatedBoard
from capsule_pose_ros.simulation.cameras import CAMERAS
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

FRAMES = (400, 2000, 20_000)
NANEYE, MOCAP_HZ, SEED = CAMERAS["naneye"], 240, 904
PROGRAMS = {
    "score_run": """
from pathlib import Path
from capsule_pose_ros import Localizer, read_model
from capsule_pose_ros.evaluation.score import score_run
from capsule_pose_ros.formats.run import read_run
run = read_run(Path(sys.argv[2]))
score_run(Localizer(read_model("phantom"), run.camera), run).summary()
""",
    "localize_image": """
from capsule_pose_ros import localize_image
assert localize_image(sys.argv[2], sys.argv[3]).fix
""",
    "localize_frames": """
from capsule_pose_ros import localize_frames
assert sum(bool(each.fix) for each in localize_frames(sys.argv[2], "phantom"))
""",
}
COMMAND = "from capsule_pose_ros.cli.main import main\nassert main(sys.argv[1:]) == 0"
# A forked child would start with this process's peak memory, so it reads its own from /proc.
PEAK = "import atexit, shutil, sys\natexit.register(shutil.copyfile, '/proc/self/status', 'status')"
RAW = "--calibration run/camera.yaml --rig rig.yaml"
SIZED = {
    "simulate": "simulate out --frames {frames}",
    "simulate stereo": "simulate out --frames {frames} --stereo",
    "predict": "predict run --out out/poses.tum",
    "evaluate": "evaluate run --out out",
    "evaluate a video": "evaluate video.avi --out out",
    "evaluate a bag": f"evaluate jpeg_bag --out out {RAW}",
    "predict stereo": "predict stereo_run --out out/poses.tum",
    "predict with a tenfold map": "predict run --model tenfold --out out/poses.tum",
    "predict, exploring a tenfold map": "predict run --model tenfold --explore --out out/poses.tum --save out/model",
    "evaluate with a tenfold map": "evaluate run --model tenfold --out out",
    "predict, exploring": "predict run --explore --out out/poses.tum --save out/model",
    "predict with no model": "predict run --model none --out out/poses.tum --save out/model",
    "predict stereo with no model": "predict stereo_run --model none --out out/poses.tum",
    "evaluate with no model": "evaluate run --model none --out out",
    "train with poses": "train run --out out/model",
    "train without poses": "train bare_run --out out/model",
    "train --from": "train run --from phantom --out out/model",
    "evaluate a TUM file": "evaluate run --estimate poses.tum --align --out out",
    "poses of a TUM file": "poses poses.tum",
    "poses of a Motive CSV": "poses take.csv",
    "poses of a bag": "poses raw_bag",
    "import a raw bag": f"import raw_bag out {RAW}",
    "import a JPEG bag": f"import jpeg_bag out {RAW}",
    "import a video and a CSV": f"import video.avi out --motive take.csv {RAW}",
    "import a side-by-side video": "import pairs.avi out --side-by-side --calibration stereo_run/camera.yaml",
    "import a stereo bag": "import stereo_bag out --rig rig.yaml",
    "calibrate camera": "calibrate camera board_bag --out out/camera.yaml",
    "calibrate stereo": f"calibrate camera boards.avi --side-by-side --square {SQUARE_M * 1e3} --out out/camera.yaml",
    "calibrate rig": "calibrate rig board_bag --calibration run/camera.yaml --out out/rig.yaml",
    "score_run": "score_run run",
    "localize_frames": "localize_frames video.avi",
}
FIXED = [
    "--help",
    "calibrate board --out out/board.svg",
    "export phantom --out out/wall.ply",
    "export tenfold --out out/wall.ply",
    "localize_image frame.png phantom",
    "localize_image frame.png tenfold",
    "setup-ros",
    "doctor",
    "record out --seconds 5",
    "record out --seconds 5 --coverage",
    "record out --seconds 5 stereo:=true",
    "record out --seconds 50 stereo:=true",
    "demo --seconds 5",
    "demo --seconds 5 --explore --stereo",
]


class RightPath(HandPath):
    """That of the right camera in the same hand."""

    def trajectory(self, stamps_ns: np.ndarray) -> Trajectory:
        return super().trajectory(stamps_ns).transformed(body_T_new=Pose.from_rotvec([0.004, 0, 0], [0, 0, 0]))


def make_inputs(folder: Path, frames: int, words: str) -> None:
    """Those that the command's `words` name, and that are not in `folder` yet."""
    simulated = partial(simulate_runs, folder.parent, [SEED], frames, NANEYE.rate_hz)
    (run,), (width, height) = simulated(), (NANEYE.model.width, NANEYE.model.height)
    mocap_ns = np.arange(0, run.stamps_ns[-1], 10**9 // MOCAP_HZ)
    poses, board = SimulatedCapsule(seed=SEED).path.trajectory(mocap_ns), SimulatedBoard(NANEYE, HandPath(SEED))
    filmed = (Frame(stamp_ns, board.image(stamp_ns * 1e-9)) for stamp_ns in run.stamps_ns.tolist())

    def write_pairs(path: Path, frames: Iterable[Frame]) -> None:
        pairs = (replace(each, image_bgr=np.hstack([each.image_bgr, each.right_bgr])) for each in frames)
        write_video(path, pairs, NANEYE.rate_hz, (2 * width, height))

    def stereo() -> Run:
        return simulated("--stereo")[0]

    # The hand moves five times as fast, so that a short video also covers both pictures.
    eyes = board, SimulatedBoard(NANEYE, RightPath(SEED))
    filmed_twice = (Frame(at_ns, *(eye.image(5e-9 * at_ns) for eye in eyes)) for at_ns in run.stamps_ns.tolist())
    writers: dict[str, Callable[[Path], object]] = {
        "run": lambda path: path.symlink_to(run.folder.resolve()),
        "stereo_run": lambda path: path.symlink_to(stereo().folder.resolve()),
        "bare_run": lambda path: write_run(path, run.camera, run.frames(), None, run.world_frame_id),
        "rig.yaml": lambda path: path.write_text(format_rig(Rig())),
        "poses.tum": lambda path: path.write_text(format_tum(poses)),
        "take.csv": lambda path: write_motive(path, poses),
        "video.avi": lambda path: write_video(path, run.frames(), NANEYE.rate_hz, (width, height)),
        "pairs.avi": lambda path: write_pairs(path, stereo().frames()),
        "boards.avi": lambda path: write_pairs(path, filmed_twice),
        "stereo_bag": lambda path: write_bag(path, stereo().frames(), poses, cameras=(run.camera, stereo().right)),
        "frame.png": lambda path: cv2.imwrite(str(path), next(run.frames()).image_bgr),
        "tenfold": lambda path: write_model(path, large_model(10)),
        "raw_bag": lambda path: write_bag(path, run.frames(), poses),
        "jpeg_bag": lambda path: write_bag(path, run.frames(), poses, compressed=True),
        "board_bag": lambda path: write_bag(path, filmed, board.path.trajectory(mocap_ns), compressed=True),
    }
    folder.mkdir(exist_ok=True)
    for name in writers.keys() & {word.partition("/")[0] for word in words.split()}:
        if not (folder / name).exists():
            with whole(folder / name) as draft:
                writers[name](draft)


def measure(work: Path, frames: int, words: str) -> str:
    """The first of the `words` is a command, or one of the `PROGRAMS`."""
    make_inputs(folder := work / str(frames), frames, words)
    shutil.rmtree(folder / "out", ignore_errors=True)
    listed = shlex.split(words.format(frames=frames))
    program = f"{PEAK}\n{PROGRAMS.get(listed[0], COMMAND)}"
    before = os.times()
    result = subprocess.run([sys.executable, "-c", program, *listed], cwd=folder, capture_output=True, text=True)
    *_, user_s, system_s, wall_s = np.subtract(os.times(), before)
    if result.returncode:
        return f"failed: {result.stderr.partition('Traceback')[0].strip()[-200:]}"
    peak_kb = int((folder / "status").read_text().partition("VmHWM:")[2].split()[0])
    return f"{wall_s:.1f} s, {user_s + system_s:.1f} s of CPU, {peak_kb * 1024 / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME", help="only the rows that start so")
    parser.add_argument("--frames", type=int, nargs="+", default=FRAMES, metavar="N", help="default: %(default)s")
    arguments = parser.parse_args()
    limit_thread_pools()
    stay_on_this_machine()
    sizes = arguments.frames
    print(f"| | {' | '.join(f'{frames:,} frames' for frames in sizes)} |\n|---|{'--:|' * len(sizes)}")
    for name, words in SIZED.items():
        if name.startswith(tuple(arguments.names)):
            print(f"| {name} | {' | '.join(measure(arguments.work, frames, words) for frames in sizes)} |", flush=True)
    for words in FIXED:
        if words.startswith(tuple(arguments.names)):
            print(f"{words}: {measure(arguments.work, sizes[0], words)}", flush=True)


if __name__ == "__main__":
    main()
