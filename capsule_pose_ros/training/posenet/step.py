"""One step of Adam on a random batch."""

import torch

from capsule_pose_ros.training.device import fast_precision
from capsule_pose_ros.training.posenet import augment
from capsule_pose_ros.training.posenet.data import Views
from capsule_pose_ros.training.posenet.loss import gate_loss, pose_distances, pose_loss
from capsule_pose_ros.training.posenet.network import PoseNet
from capsule_pose_ros.training.posenet.recipe import Recipe

LEARNING_RATE, BETAS, EPSILON = 1e-3, (0.9, 0.999), 1e-8
# Transferred first layers learn this much more slowly, so that they keep what ImageNet taught them.
FIRST_LAYERS_RATE_SHARE = 0.1
WARM_UP_STEPS = 3


class Stepper:
    """Holds the frames on the network's device. `beta` weighs rotation against position, and is changed in place."""

    def __init__(self, network: PoseNet, views: Views, recipe: Recipe) -> None:
        self.network, self.recipe, self.device = network, recipe, network.mean.device
        self.images, self.half_slope = views.images_bchw.to(self.device), views.view.width / 2 / views.view.fx
        self.positions, self.rotations = network.targets(views.truth)
        self.reach_rad = augment.roll_reach_rad(self.rotations)
        self.beta = torch.ones((), device=self.device)
        first = {p for name in network.backbone.first_layers for p in network.layers[name].parameters()}
        groups = [[p for p in network.parameters() if (p in first) == is_first] for is_first in (True, False)]
        self.optimizer = torch.optim.Adam(
            [{"params": group, "lr": torch.zeros((), device=self.device)} for group in groups],
            betas=BETAS,
            eps=EPSILON,
            fused=True,
            capturable=self.device.type == "cuda",
        )
        self._graph: torch.cuda.CUDAGraph | None = None
        self._steps = 0

    def __call__(self, rate_share: float) -> None:
        """Launching a batch's 2,000 small kernels takes longer than running them, so a GPU replays a recording."""
        shares = (FIRST_LAYERS_RATE_SHARE if self.recipe.transfer else 1.0, 1.0)
        for group, share in zip(self.optimizer.param_groups, shares, strict=True):
            group["lr"] = group["lr"].to(self.device).fill_(LEARNING_RATE * rate_share * share)
        self._steps += 1
        if self.device.type != "cuda":
            return self._step()
        if self._steps <= WARM_UP_STEPS:
            # Recording needs the first steps done on another stream than the default.
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                self._step()
        else:
            if self._graph is None:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph):
                    self._step()
            self._graph.replay()
        # The schedule follows the clock, so the GPU must not fall behind.
        torch.cuda.synchronize()

    def _step(self) -> None:
        recipe, genuine = self.recipe, self.recipe.batch_size
        rows = torch.randint(len(self.images), (genuine + recipe.impostors,), device=self.device)
        images, rotations = self.images[rows].float(), self.rotations[rows]
        if recipe.turn:
            turns = augment.random_turns(images, -self.reach_rad, self.reach_rad)
            images, rotations = augment.turn(images, turns, self.half_slope), rotations @ turns
        if recipe.impostors:
            images[genuine:] = augment.falsify(images[genuine:], self.reach_rad)
        if recipe.distort:
            images = augment.distort(images)
        self.network.train().zero_grad()
        with fast_precision(self.device):
            outputs = self.network(images.contiguous(memory_format=torch.channels_last))
        distances = pose_distances(outputs[:genuine], self.positions[rows[:genuine]], rotations[:genuine])
        loss = pose_loss(distances, self.beta)
        if recipe.impostors:
            loss = loss + gate_loss(outputs[:genuine], outputs[genuine:])
        loss.backward()
        self.optimizer.step()
