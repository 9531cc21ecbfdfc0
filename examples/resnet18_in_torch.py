"""Trains ResNet-18 in PyTorch, with its ops and with Opsmith's in their place, and prints both losses.

    pip install . torch
    python examples/resnet18_in_torch.py

Opsmith's ops take tensors and join autograd, so the parameters, the loss and the optimiser stay PyTorch's.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from opsmith import ops


class TorchLayers:
    filter_order = (0, 2, 3, 1)  # of a filter's axes in memory: what suits channels-last images

    @staticmethod
    def unit(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d, side: Tensor | None, relu: bool) -> Tensor:
        """A convolution and a batch norm, plus a side input, through a relu."""
        y = norm(conv(x))
        y = y if side is None else y.add_(side)
        return y.relu_() if relu else y

    @staticmethod
    def pool(x: Tensor) -> Tensor:
        return functional.max_pool2d(x, 3, stride=2, padding=1)

    @staticmethod
    def head(x: Tensor, fc: nn.Linear) -> Tensor:
        return fc(x.mean((2, 3)))


class OpsmithLayers(TorchLayers):
    filter_order = (2, 3, 1, 0)  # any other would work too, at the cost of a copy in each call

    @staticmethod
    def unit(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d, side: Tensor | None, relu: bool) -> Tensor:
        normal = ops.fused_batch_norm(
            ops.conv2d(x, conv.weight, stride=conv.stride, padding=conv.padding),
            norm.weight,
            norm.bias,
            norm.running_mean,
            norm.running_var,
            side,
            training=norm.training,
            activation="relu" if relu else "none",
        )
        norm.running_mean, norm.running_var = normal.new_mean.detach(), normal.new_variance.detach()
        return normal.y

    @staticmethod
    def pool(x: Tensor) -> Tensor:
        return ops.max_pool2d_with_argmax(x, window=3, stride=2, padding=1).y

    @staticmethod
    def head(x: Tensor, fc: nn.Linear) -> Tensor:
        return ops.linear(ops.avg_pool2d(x, window=x.shape[2:]).flatten(1), fc.weight, fc.bias)


def _conv(channels: int, filters: int, window: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels, filters, window, stride, padding=window // 2, bias=False)


class Block(nn.Module):
    def __init__(self, layers: type[TorchLayers], channels: int, filters: int) -> None:
        super().__init__()
        self.unit, stride = layers.unit, filters // channels
        self.conv1, self.bn1 = _conv(channels, filters, 3, stride), nn.BatchNorm2d(filters)
        self.conv2, self.bn2 = _conv(filters, filters, 3), nn.BatchNorm2d(filters)
        shortcut = [_conv(channels, filters, 1, stride), nn.BatchNorm2d(filters)] if stride > 1 else []
        self.downsample = nn.ModuleList(shortcut)

    def forward(self, x: Tensor) -> Tensor:
        side = self.unit(x, *self.downsample, None, relu=False) if self.downsample else x
        return self.unit(
            self.unit(x, self.conv1, self.bn1, None, relu=True), self.conv2, self.bn2, side, relu=True
        )


class ResNet18(nn.Module):
    """Its parameters have the names that timm and torchvision give them."""

    def __init__(self, layers: type[TorchLayers] = TorchLayers) -> None:
        super().__init__()
        self.layers = layers
        self.conv1, self.bn1 = _conv(3, 64, 7, stride=2), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(layers, max(filters // 2, 64), filters), Block(layers, filters, filters))
            for filters in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)
        for weight in (module.weight for module in self.modules() if isinstance(module, nn.Conv2d)):
            weight.data = torch.empty_permuted(weight.shape, layers.filter_order).copy_(weight.data)

    def forward(self, images: Tensor) -> Tensor:
        x = self.layers.pool(self.layers.unit(images, self.conv1, self.bn1, None, relu=True))
        return self.layers.head(self.layer4(self.layer3(self.layer2(self.layer1(x)))), self.fc)


def trainer(model: nn.Module, rate: float = 1e-3) -> Callable[[Tensor, Tensor], Tensor]:
    """A function that takes one step on images and labels, and gives the loss from before it."""
    optimiser = torch.optim.SGD(model.parameters(), rate, momentum=0.9)

    def step(images: Tensor, labels: Tensor) -> Tensor:
        optimiser.zero_grad()
        loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def losses(layers: type[TorchLayers], steps: int = 5, batch: int = 8, side: int = 224) -> list[float]:
    """Of learning one batch of noise by heart, from the same start whatever the layers."""
    torch.manual_seed(0)
    step = trainer(ResNet18(layers))
    images = torch.randn(batch, 3, side, side).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,))
    return [step(images, labels).item() for _ in range(steps)]


if __name__ == "__main__":
    print("PyTorch  Opsmith")
    for theirs, ours in zip(losses(TorchLayers), losses(OpsmithLayers), strict=True):
        print(f"{theirs:7.4f}  {ours:7.4f}")
