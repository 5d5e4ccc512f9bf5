"""The second stage of `train`: the network that recognizes a place, trained on the map's keyframes."""

import time

import numpy as np
import torch
from scipy.cluster.vq import kmeans

from capsule_pose_ros.learning.holdout import Role
from capsule_pose_ros.learning.networks import fast_precision, quantize, to_onnx, training_device
from capsule_pose_ros.runtime.progress import progress, say
from capsule_pose_ros.training.checkpoint import TrainedRecognizer
from capsule_pose_ros.training.map_building import Mapped
from capsule_pose_ros.training.recognizer_examples import RegionExamples
from capsule_pose_ros.training.recognizer_network import RegionNetwork
from capsule_pose_ros.training.recognizer_settings import RECOGNIZER, VALIDATION
from capsule_pose_ros.training.selection import load_pyramids


def train_recognizer(mapped: Mapped, minutes: float) -> TrainedRecognizer:
    """Takes what mapping and validation leave of `minutes`."""
    begun_s, pyramids = time.monotonic(), mapped.pyramids
    left_s = 60 * minutes - mapped.seconds - VALIDATION.seconds_per_frame * np.sum(mapped.roles != Role.TRAINING)
    left_s = max(left_s, RECOGNIZER.min_budget_share * 60 * minutes)
    say(f"Training the network for about {left_s / 60:.1f} minutes; longer on a slow machine.")
    if pyramids is None:
        pyramids = load_pyramids(mapped.frames_for(Role.TRAINING), mapped.reconstruction.view)
    examples, device = RegionExamples(mapped.reconstruction, pyramids), training_device()
    network, seen, loss = _fit(examples, device, begun_s + left_s, RECOGNIZER.max_epochs * len(pyramids))
    images = examples.batch(RECOGNIZER.range_images)[0]
    network_onnx = quantize(to_onnx(network, torch.from_numpy(images[:1])), images)
    return TrainedRecognizer(network_onnx, device.type, seen, loss, time.monotonic() - begun_s, minutes)


def _fit(
    examples: RegionExamples, device: torch.device, deadline_s: float, max_images: float
) -> tuple[RegionNetwork, int, float]:
    """The network, the number of images that it saw by the `time.monotonic()` deadline, and its last loss."""
    torch.manual_seed(0)
    size = RECOGNIZER.gpu_batch if device.type == "cuda" else RECOGNIZER.cpu_batch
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
        closeness = apart.square_() / (-2 * (RECOGNIZER.softness * network.spacing_m) ** 2)
        targets = (closeness - closeness.amax(dim=1, keepdim=True)).clamp_(min=-30).softmax(dim=1) * shown[:, None]
        with fast_precision(device):
            logits = network.logits(images)
        loss = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="sum") / shown.sum().clamp(min=1)
        network.zero_grad()
        loss.backward()
        rate = min(done / RECOGNIZER.warm_up_share + 0.01, 1.0, 1.5 * (1 - done))
        adam.param_groups[0]["lr"] = RECOGNIZER.adam_rate * rate
        adam.step()
        with torch.no_grad(), fast_precision(device):
            for weight, momentum in zip(kernels, momenta, strict=True):
                _muon_step(weight, momentum, RECOGNIZER.muon_rate * rate)
        seen, mean_loss = seen + size, mean_loss.lerp(loss.detach(), max(0.02, size / (seen + size)))
        timed = min((time.monotonic() - start_s) / max(deadline_s - start_s, 1.0), seen / RECOGNIZER.min_images)
        done = max(timed, seen / max_images)
        while shown_percent < min(100 * done, 100):
            shown_percent = next(percents)
    return network, seen, float(mean_loss)


def _region_centres(points_m: np.ndarray) -> torch.Tensor:
    cloud_m = np.random.default_rng(0).permutation(points_m.reshape(-1, 3))[: 50 * RECOGNIZER.regions].astype(float)
    return torch.from_numpy(kmeans(cloud_m, cloud_m[: RECOGNIZER.regions])[0]).float()


def _muon_step(weight: torch.Tensor, momentum: torch.Tensor, rate: float) -> None:
    """Steps along the orthogonalized momentum. torch's own Muon takes no convolutions, and always uses bfloat16."""
    assert weight.grad is not None
    momentum.lerp_(weight.grad, 1 - RECOGNIZER.momentum)
    step = weight.grad.lerp(momentum, RECOGNIZER.momentum).permute(0, 2, 3, 1)
    matrix = step.flatten(1) / (step.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    weight.mul_(1 - rate * RECOGNIZER.weight_decay).sub_(matrix.view(step.shape).permute(0, 3, 1, 2), alpha=rate)
