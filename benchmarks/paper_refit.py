"""Refits the last layer of a posenet model of the simulated stomach, and sets its gate and covariance anew.

It takes about ten minutes of a CPU. Training shows a network turned and blurred views only, and in floating point.
Here its main regressor is fitted, by the paper's loss, to what the stored network makes of frames as it will get them.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import torch
from runs import simulate_runs

from capsule_pose_ros.cli.failures import exit_status
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.atomic import check_output
from capsule_pose_ros.formats.model import read_model, write_model
from capsule_pose_ros.formats.model_parts import PosenetModel
from capsule_pose_ros.formats.world_frame import SIMULATED_WORLD_FRAME_ID
from capsule_pose_ros.learning.frames import read_posed_frames
from capsule_pose_ros.learning.holdout import HoldOut
from capsule_pose_ros.posenet.solver import network_view
from capsule_pose_ros.posenet.training.data import Views, load_split
from capsule_pose_ros.posenet.training.network import OUTPUT_GAIN, OUTPUTS, POSITION
from capsule_pose_ros.posenet.training.step import pose_distances
from capsule_pose_ros.posenet.training.train import calibrate, read_out
from capsule_pose_ros.runtime.network import open_network
from capsule_pose_ros.runtime.progress import in_parallel

# Paths that the network has not seen, of which the last two are held back. Frames 2 s apart have little in common.
SEEDS, FRAMES, RATE_HZ = (*range(401, 408), 410, 411), 1000, 0.5
HOLD_OUT = HoldOut(0.2, whole_runs=True)
# On the squared change of the weights, against the loss summed over the frames.
PENALTY = 1.5
ITERATIONS = 100


def refitted(network_onnx: bytes, views: Views) -> bytes:
    """The same network, but for the weights of its main regressor."""
    network = onnx.load_from_string(network_onnx)
    regressor = [node for node in network.graph.node if node.name.endswith("regressor/Gemm")][-1]
    hidden, outputs, positions_m = _around(regressor, network_onnx, views)
    outputs = OUTPUT_GAIN * outputs
    # The network scales and shifts its outputs into metres.
    spread_m = np.linalg.norm(positions_m.std(axis=0)) / np.linalg.norm(outputs[:, POSITION].std(axis=0))
    positions = outputs[:, POSITION] + (views.truth.positions_m - positions_m) / spread_m
    changes = _fit_changes(hidden, outputs, positions, views.truth.rotations.as_matrix())
    constants = {tensor.name: tensor for tensor in network.graph.initializer}
    for name, change in zip(regressor.input[1:], changes, strict=True):
        values = onnx.numpy_helper.to_array(constants[name]) + change / OUTPUT_GAIN
        constants[name].CopyFrom(onnx.numpy_helper.from_array(values, name))
    return network.SerializeToString()


def _around(regressor: onnx.NodeProto, network_onnx: bytes, views: Views) -> list[np.ndarray]:
    """With a row for each view: the regressor's inputs, its outputs, and the position that comes of them."""
    network, names = onnx.load_from_string(network_onnx), [regressor.input[0], regressor.output[0]]
    network.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    session, names = open_network(network.SerializeToString(), 1), [*names, network.graph.output[0].name]

    def read(row: int) -> list[np.ndarray]:
        return [each[-1] for each in session.run(names, {"image": views.images_bchw[row, None].float().numpy()})]

    return list(map(np.array, zip(*in_parallel(read, len(views), "Running the network"), strict=True)))


def _fit_changes(
    hidden: np.ndarray, outputs: np.ndarray, positions: np.ndarray, rotations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What to add to the weights and to the bias. No weight serves both terms of the loss, so beta hardly matters."""
    mean, deviations = hidden.mean(axis=0), hidden.std(axis=0)
    # A unit that hardly ever fires must not be blown up.
    scales = (deviations + 0.3 * deviations.mean()) * len(mean) ** 0.5
    inputs, before, *truth = (
        torch.tensor(each).float() for each in ((hidden - mean) / scales, outputs, positions, rotations)
    )
    weights, bias = torch.zeros(OUTPUTS, len(mean), requires_grad=True), torch.zeros(OUTPUTS, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, bias], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        after = before + torch.nn.functional.linear(inputs, weights, bias / len(mean) ** 0.5)
        total = pose_distances(after[:, None], *truth).sum() + PENALTY * weights.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    change = weights.detach().numpy() / scales
    return change, bias.detach().numpy() / len(mean) ** 0.5 - change @ mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="a posenet model of the simulator's stomach 0")
    parser.add_argument("--out", required=True, type=Path, help="the model folder to create")
    parser.add_argument("--work", required=True, type=Path, help="the folder for the runs, which are rendered once")
    arguments = parser.parse_args()
    check_output(arguments.out)
    model = read_model(arguments.model)
    if not isinstance(model, PosenetModel) or model.card.world_frame_id != SIMULATED_WORLD_FRAME_ID:
        raise InputError(f"{model.folder} is not a posenet model of the simulator. Give one, such as phantom_posenet.")

    card, settings = model.card, model.settings
    frames = read_posed_frames(simulate_runs(arguments.work, SEEDS, FRAMES, RATE_HZ))
    split = load_split(frames, HOLD_OUT, network_view(card.camera, settings.input_px), settings.enhance)
    network_onnx = refitted(model.network_onnx, split.training)
    arrays, tolerances, figures = calibrate(network_onnx, split, read_out(network_onnx, split.calibration.images_bchw))
    training = card.training | {"refit": {**frames.provenance(), "frames": len(split.training)}}
    card = replace(card, tolerances=tolerances, training=training, validation=card.validation | figures)
    write_model(arguments.out, PosenetModel(card, settings, arrays, network_onnx))
    print(f"Wrote {arguments.out}: {tolerances}, {figures}")


if __name__ == "__main__":
    sys.exit(exit_status("paper_refit.py", main))
