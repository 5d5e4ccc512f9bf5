"""The README's row of real endoscopy: trains on blocks of one C3VD sequence, and evaluates on the blocks between them.

Download `cecum_t1_a` from https://durrlab.github.io/C3VD/ (Bobrow et al.; CC BY-NC-SA 4.0), and unpack it.
"""

import argparse
import sys
from pathlib import Path

from capsule_pose_ros.cli.failures import exit_status
from capsule_pose_ros.cli.main import main as capsule_pose
from capsule_pose_ros.formats.atomic import check_output
from capsule_pose_ros.formats.c3vd import is_c3vd
from capsule_pose_ros.formats.run import read_run, write_run

# The frames of each period that train and that test. Six unused ones lie between the two kinds.
PERIOD = 92
BLOCKS = {"train": {*range(40), *range(76, PERIOD)}, "test": set(range(46, 70))}


def run(*words: object) -> None:
    if status := capsule_pose(list(map(str, words))):
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sequence", type=Path, metavar="SEQUENCE", help="its folder, or a run imported from it")
    parser.add_argument("out", type=Path, metavar="OUT", help="a new folder for the runs, the model and the report")
    arguments = parser.parse_args()
    folder, out = arguments.sequence, arguments.out
    check_output(out)
    if is_c3vd(folder):
        run("import", arguments.sequence, folder := out / "whole")
    whole = read_run(folder)
    for name, block in BLOCKS.items():
        frames = (whole.frame(row) for row in range(len(whole)) if row % PERIOD in block)
        write_run(out / name, whole.camera, frames, whole.truth(), whole.world_frame_id, ".png")
    run("train", out / "train", "--out", out / "model")
    run("evaluate", out / "test", "--model", out / "model", "--out", out / "report")


if __name__ == "__main__":
    sys.exit(exit_status("c3vd.py", main))
