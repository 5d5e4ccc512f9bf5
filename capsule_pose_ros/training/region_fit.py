"""Trains the region network for a given time."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from scipy.cluster.vq import kmeans

from capsule_pose_ros.formats.progress import progress
from capsule_pose_ros.mapping.footage import Footage
from capsule_pose_ros.mapping.survey import Survey
from capsule_pose_ros.training.device import fast_precision, training_device
from capsule_pose_ros.training.export import to_onnx
from capsule_pose_ros.training.quantization import quantize
from capsule_pose_ros.training.region_examples import RegionExamples
from capsule_pose_ros.training.region_network import RegionNetwork

REGIONS = 1280
# In region spacings: the width of a cell's soft label.
LABEL_SOFTNESS = 0.55
BATCH = {"cpu": 48, "cuda": 192}
ADAM_RATE = 4e-3
KERNEL_RATE = 0.025
MOMENTUM = 0.9
WEIGHT_DECAY = 0.02
WARM_UP_SHARE = 0.02
# Past this many showings of each frame, the network gains nothing more.
MAX_EPOCHS = 1500
# With fewer it learns nothing, so it sees this many even past the deadline.
MIN_IMAGES = 20_000
RANGE_IMAGES = 200


@dataclass(frozen=True)
class Fit:
    network_onnx: bytes
    device: str
    images_seen: int
    final_loss: float


def fit_regions(footage: Footage, survey: Survey, deadline_s: float) -> Fit:
    """Trains until `time.monotonic()` reaches `deadline_s`."""
    torch.manual_seed(0)
    device = training_device()
    examples, size = RegionExamples(footage, survey), BATCH[device.type]
    network = RegionNetwork(_region_centres(examples.points_m)).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    kernels = [block.conv.weight for block in network.body[1:]]
    momenta = [torch.zeros_like(weight) for weight in kernels]
    adam = torch.optim.AdamW([p for p in network.parameters() if all(p is not k for k in kernels)], fused=True)
    start_s, seen, done, mean_loss = time.monotonic(), 0, 0.0, torch.zeros((), device=device)
    percents, shown_percent = progress(range(1, 101), "Training, in percent", 100), 0
    while done < 1:
        images, points_m = (torch.from_numpy(values).to(device) for values in examples.batch(size))
        images = images.contiguous(memory_format=torch.channels_last)
        shown, points_m = points_m.isfinite().all(dim=1), points_m.nan_to_num()
        apart = torch.cdist(points_m - network.centres_m[0], network.centres_m - network.centres_m[0])
        # Far regions are cut off: their vanishing shares would be denormal numbers, which are very slow.
        closeness = apart.square_() / (-2 * (LABEL_SOFTNESS * network.spacing_m) ** 2)
        targets = (closeness - closeness.amax(dim=1, keepdim=True)).clamp_(min=-30).softmax(dim=1) * shown[:, None]
        with fast_precision(device):
            logits = network.logits(images)
        loss = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="sum") / shown.sum().clamp(min=1)
        network.zero_grad()
        loss.backward()
        rate = min(done / WARM_UP_SHARE + 0.01, 1.0, 1.5 * (1 - done))
        adam.param_groups[0]["lr"] = ADAM_RATE * rate
        adam.step()
        with torch.no_grad(), fast_precision(device):
            for weight, momentum in zip(kernels, momenta, strict=True):
                _muon_step(weight, momentum, KERNEL_RATE * rate)
        seen, mean_loss = seen + size, mean_loss.lerp(loss.detach(), max(0.02, size / (seen + size)))
        timed = min((time.monotonic() - start_s) / max(deadline_s - start_s, 1.0), seen / MIN_IMAGES)
        done = max(timed, seen / (MAX_EPOCHS * len(footage)))
        while shown_percent < min(100 * done, 100):
            shown_percent = next(percents)
    network_onnx = quantize(to_onnx(network, images[:1].contiguous()), examples.batch(RANGE_IMAGES)[0])
    return Fit(network_onnx, device.type, seen, float(mean_loss))


def _region_centres(points_m: np.ndarray) -> torch.Tensor:
    cloud_m = np.random.default_rng(0).permutation(points_m.reshape(-1, 3))[: 50 * REGIONS].astype(float)
    return torch.from_numpy(kmeans(cloud_m, cloud_m[:REGIONS])[0]).float()


def _muon_step(weight: torch.Tensor, momentum: torch.Tensor, rate: float) -> None:
    """Steps along the orthogonalized momentum. torch's own Muon takes no convolutions, and always uses bfloat16."""
    assert weight.grad is not None
    momentum.lerp_(weight.grad, 1 - MOMENTUM)
    step = weight.grad.lerp(momentum, MOMENTUM).permute(0, 2, 3, 1)
    matrix = step.flatten(1) / (step.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    weight.mul_(1 - rate * WEIGHT_DECAY).sub_(matrix.view(step.shape).permute(0, 3, 1, 2), alpha=rate)
