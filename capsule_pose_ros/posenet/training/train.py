"""From posed frames to a `posenet` model."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.core.metrics import error_vectors, lengths
from capsule_pose_ros.formats.model_parts import ModelCard, PosenetArrays, PosenetModel, PosenetSettings
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.learning.frames import PosedFrames
from capsule_pose_ros.learning.holdout import covered_share
from capsule_pose_ros.learning.networks import quantize, training_device
from capsule_pose_ros.posenet.gate import Gate, Readout
from capsule_pose_ros.posenet.solver import Regressor, network_view
from capsule_pose_ros.posenet.training.data import Split, constant_pose, load_split
from capsule_pose_ros.posenet.training.fit import fit
from capsule_pose_ros.posenet.training.gating import admitted_errors, fit_covariance, fit_gate, readout_errors
from capsule_pose_ros.posenet.training.network import PoseNet, export_float
from capsule_pose_ros.posenet.training.recipe import ACCEPTANCE, Recipe
from capsule_pose_ros.runtime.progress import in_parallel, say


@dataclass(frozen=True, eq=False)
class Trained:
    network: PoseNet
    recipe: Recipe
    split: Split
    run: Run
    provenance: dict[str, Any]


def train_network(frames: PosedFrames, minutes: float, checkpoint: Path | None, recipe: Recipe) -> Trained:
    """An existing `checkpoint` is resumed."""
    split = load_split(frames, recipe.hold_out, network_view(frames.runs[0].camera, recipe.input_px), recipe.enhance)
    network, recipe, progress = fit(split.training, split.calibration, recipe, minutes, checkpoint)
    provenance = {
        **frames.provenance(),
        "frames": len(split.training),
        "device": training_device().type,
        "recipe": asdict(recipe),
        **asdict(progress),
    }
    return Trained(network, recipe, split, frames.runs[0], provenance)


def export_model(trained: Trained, int8: bool = True) -> PosenetModel:
    """In INT8, unless that costs accuracy."""
    network_onnx, readouts, precision = _exported(trained, int8)
    arrays, tolerances, figures = calibrate(network_onnx, trained.split, readouts)
    run, settings = trained.run, PosenetSettings(trained.recipe.input_px, trained.recipe.enhance)
    card = ModelCard("posenet", run.world_frame_id, run.camera, tolerances, trained.provenance, figures | precision)
    return PosenetModel(card, settings, arrays, network_onnx)


def calibrate(
    network_onnx: bytes, split: Split, readouts: list[Readout]
) -> tuple[PosenetArrays, Tolerances, dict[str, Any]]:
    """The gate and covariance, the tolerances, and the test's figures. `readouts` are of the calibration frames.

    The very network and gate that will be written set the covariance.
    """
    training, calibration, test = split
    bank = read_out(network_onnx, training.thinned(ACCEPTANCE.bank_frames).images_bchw)
    mirrored = read_out(network_onnx, torch.cat([calibration.images_bchw, test.images_bchw]).flip(-1))
    fitted = fit_gate(bank, readouts, mirrored)._asdict()
    stored = {name: values.astype(np.float16) if values.ndim == 2 else values for name, values in fitted.items()}
    gate = Gate.from_arrays(stored)
    covariance, tolerances = fit_covariance(admitted_errors(gate, readouts, calibration.truth))

    tested = read_out(network_onnx, test.images_bchw)
    errors, share = admitted_errors(gate, tested, test.truth), float(np.mean([gate.admits(each) for each in tested]))
    means = _mean_lengths(errors)
    constant = _mean_lengths(error_vectors(constant_pose(training.truth, test.truth.stamps_ns), test.truth))
    has_learned = bool((means < ACCEPTANCE.max_error_share * constant).all())
    figures = {
        "localizes": has_learned and share >= ACCEPTANCE.min_published_share,
        "calibration_frames": len(calibration),
        "frames": len(test),
        "share_published": share,
        "mean_position_m": float(means[0]),
        "mean_rotation_rad": float(means[1]),
        "covariance_coverage_95": covered_share(errors, covariance),
    }
    return PosenetArrays(**stored, covariance=covariance), tolerances, figures


def _exported(trained: Trained, int8: bool) -> tuple[bytes, list[Readout], dict[str, Any]]:
    """The network as ONNX, its readouts of the calibration frames, and what `model.json` says of its precision."""
    float_onnx, held = export_float(trained.network), trained.split.calibration
    figures: dict[str, Any] = {"precision": "float32"}
    if int8:
        int8_onnx = quantize(float_onnx, trained.split.training.thinned(ACCEPTANCE.range_frames).images_bchw.numpy())
        readouts = read_out(int8_onnx, held.images_bchw)
        float_errors = error_vectors(trained.network.regress(held), held.truth)
        ratios = _mean_lengths(readout_errors(readouts, held.truth)) / _mean_lengths(float_errors)
        figures["int8_error_ratios"] = ratios.tolist()
        if ratios.max() <= ACCEPTANCE.max_int8_error_ratio:
            return int8_onnx, readouts, figures | {"precision": "int8"}
        say(f"INT8 has {ratios.max() - 1:.0%} more error, so the model keeps the larger, slower float32.")
    return float_onnx, read_out(float_onnx, held.images_bchw), figures


def read_out(network_onnx: bytes, images_bchw: torch.Tensor) -> list[Readout]:
    regress = Regressor(network_onnx)
    return in_parallel(lambda row: regress(images_bchw[row].numpy()), len(images_bchw), "Validating")


def _mean_lengths(errors: np.ndarray) -> np.ndarray:
    """Metres and radians."""
    return lengths(errors).mean(axis=0)
