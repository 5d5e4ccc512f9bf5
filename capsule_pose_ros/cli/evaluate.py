"""Report on a model, or on any TUM trajectory, for a run, bag or video, with errors where there is ground truth."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from capsule_pose_ros.cli.arguments import add_model, add_recording
from capsule_pose_ros.cli.predict import open_localizer, open_model, open_recording
from capsule_pose_ros.core.errors import InputError

if TYPE_CHECKING:
    from capsule_pose_ros.core.trajectory import Trajectory
    from capsule_pose_ros.formats.recording import Recording

MAX_OFFSET_S = 4e9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    source, add = parser.add_mutually_exclusive_group(), parser.add_argument
    add_model(source, may_be_none=True)
    source.add_argument("--estimate", type=Path, metavar="FILE", help="a TUM file of the optical frame's poses")
    add("--align", action="store_true", help="first fit --estimate to the truth by Sim(3)")
    truth = parser.add_mutually_exclusive_group()
    truth.add_argument("--rig", type=Path, metavar="FILE", help="the rig calibration for a bag of raw mocap poses")
    truth.add_argument("--truth", type=Path, metavar="FILE", help="a TUM file of the optical frame's true poses")
    add("--pose-topic", metavar="T", help="the motion capture, if a bag has several")
    add("--body", metavar="NAME", help="the capsule's rigid body in a bag, or its frame on TF")
    add("--truth-offset", type=float, metavar="S", help="add this to the truth's times (default: measure it)")
    add("--outside-images", action="store_true", help="show images in the report that lie outside the run's folder")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the report")


def run(arguments: argparse.Namespace) -> None:
    for option, is_given in ("--single-frame", arguments.single_frame), ("--explore", arguments.explore):
        if is_given and arguments.estimate:
            raise InputError(f"{option} is for --model: it cannot change the poses in a file. Leave it out.")
    if not abs(arguments.truth_offset or 0) < MAX_OFFSET_S:
        raise InputError(f"--truth-offset {arguments.truth_offset} is not a number of seconds. Correct it.")

    from capsule_pose_ros.evaluation.evaluate import evaluate, predict_recording, read_prediction
    from capsule_pose_ros.evaluation.report import check_report_folder, write_report
    from capsule_pose_ros.evaluation.run_wall import Border, survey_run
    from capsule_pose_ros.evaluation.text import format_summary, lens_change, verdict
    from capsule_pose_ros.formats.world_frame import is_untied

    model = None if arguments.estimate else open_model(arguments)
    lab_frame_id = model.card.world_frame_id if model and not is_untied(model.card.world_frame_id) else None
    if arguments.align and lab_frame_id:
        raise InputError("--align is for --estimate: a model's poses are in the world frame already. Leave it out.")
    recording, inputs = open_recording(arguments, model, arguments.rig, arguments.pose_topic, arguments.body)
    check_report_folder(arguments.out, arguments.overwrite, [*inputs, arguments.estimate, arguments.truth])
    truth = _read_truth(arguments, recording)
    if truth is not None and lab_frame_id not in (None, recording.world_frame_id):
        print(
            f"Warning: {arguments.model} knows the world `{lab_frame_id}`, but the truth is in "
            f"`{recording.world_frame_id}`. A model localizes only in the scene that it was trained on.",
            file=sys.stderr,
        )
    if arguments.estimate:
        prediction, wall, is_stereo = read_prediction(arguments.estimate, recording), None, False
    else:
        localizer, border = open_localizer(arguments, model, recording), Border(recording.camera)
        prediction = predict_recording(localizer, border.watch(recording.frames()), len(recording))
        wall, is_stereo = survey_run(localizer, prediction, border.picture), bool(recording.right)
    offset_ns = None if arguments.truth_offset is None else round(arguments.truth_offset * 1e9)
    evaluation = evaluate(prediction, truth, arguments.align, offset_ns)
    score = evaluation.score
    if wall and score.truth_T_map and score.scale:
        wall = wall.moved(score.truth_T_map, score.scale)
    summary = {
        "run": str(arguments.run),
        "source": str(arguments.estimate or arguments.model),
        "single_frame": arguments.single_frame,
        "explore": arguments.explore or not (model or arguments.estimate),
        "stereo": is_stereo,
        "world_frame_id": (truth is None and prediction.world_frame_id) or recording.world_frame_id,
        "map_frame_id": prediction.world_frame_id or None,
        **evaluation.summary(),
        "coverage": wall and wall.summary(),
        "lens_correction": prediction.corrected_lens and lens_change(recording.camera, prediction.corrected_lens),
    }
    summary["verdict"] = verdict(summary)[0]
    print(format_summary(summary))
    write_report(arguments.out, score, wall, summary, recording, arguments.overwrite, arguments.outside_images)
    print(f"{'Report':<25}{arguments.out / 'report.html'}")


def _read_truth(arguments: argparse.Namespace, recording: "Recording") -> "Trajectory | None":
    """Where truth is asked for, or a bag's poses need a rig, the recording's own refusal names the remedy."""
    from capsule_pose_ros.formats.bag_run import BagRun
    from capsule_pose_ros.formats.tum import read_tum

    if arguments.truth:
        return read_tum(arguments.truth)
    has_poses = recording.has_poses if isinstance(recording, BagRun) else recording.has_truth
    is_needed = arguments.align or arguments.rig or arguments.truth_offset is not None
    return recording.truth() if has_poses or is_needed else None
