"""Score a model, or any TUM trajectory, against the ground truth of a run or bag."""

import argparse
from pathlib import Path

from capsule_pose_ros.cli.arguments import add_model, add_prediction
from capsule_pose_ros.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_prediction(parser)
    source = parser.add_mutually_exclusive_group()
    add_model(source)
    source.add_argument("--estimate", type=Path, metavar="FILE", help="a TUM file of the optical frame's poses")
    parser.add_argument("--align", action="store_true", help="first fit --estimate to the truth by Sim(3)")
    parser.add_argument("--rig", type=Path, metavar="FILE", help="the rig calibration for a bag of raw mocap poses")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the report")


def run(arguments: argparse.Namespace) -> None:
    if arguments.align and not arguments.estimate:
        raise InputError("--align is for --estimate: a model's poses are in the world frame already. Leave it out.")
    if arguments.single_frame and arguments.estimate:
        raise InputError("--single-frame is for --model: it cannot change the poses in a file. Leave it out.")

    from capsule_pose_ros.evaluation.evaluate import evaluate_estimate, evaluate_model
    from capsule_pose_ros.evaluation.report import check_report_folder, write_report
    from capsule_pose_ros.evaluation.text import format_summary
    from capsule_pose_ros.formats.recording import read_recording
    from capsule_pose_ros.formats.rig import load_rig
    from capsule_pose_ros.formats.run import Run

    check_report_folder(arguments.out, arguments.overwrite)
    recording = read_recording(arguments.run, load_rig(arguments.rig))
    if arguments.rig and isinstance(recording, Run):
        raise InputError(f"--rig is for a bag: {arguments.run} is a run, which has had its rig applied. Leave it out.")
    if arguments.estimate:
        score = evaluate_estimate(arguments.estimate, recording, arguments.align)
    else:
        score = evaluate_model(arguments.model, recording, arguments.single_frame)
    summary = {
        "run": str(arguments.run),
        "source": str(arguments.estimate or arguments.model),
        "single_frame": arguments.single_frame,
        "world_frame_id": recording.world_frame_id,
        **score.summary(),
    }
    write_report(arguments.out, score, summary, recording, arguments.overwrite)
    print(f"{format_summary(summary)}\n{'Report':<25}{arguments.out / 'report.html'}")
