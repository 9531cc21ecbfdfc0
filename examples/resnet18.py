"""Classifies a photograph with a pretrained ResNet-18, in which every layer is one of Opsmith's ops.

    pip install ".[examples]"
    python examples/resnet18.py [PHOTOGRAPH]

The weights are timm's `resnet18.a1_in1k` (Apache 2.0), and ImageNet's class names are those that
`microsoft/resnet-50` lists. Both come from Hugging Face. The default photograph is `china.jpg`, which
scikit-learn ships. It is by danielbuechele, under CC BY 2.0: https://www.flickr.com/photos/danielbuechele.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

from opsmith import ops

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Weights: TypeAlias = dict[str, Array]

SIDE, CROP = 224, 0.95  # the network sees the middle of an image, as a square of this side
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
EPSILON = 1e-5


def pretrained_weights() -> Weights:
    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def class_names() -> list[str]:
    labels = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]
    return [labels[str(number)].split(",")[0] for number in range(len(labels))]


def blocks() -> Iterator[tuple[str, int]]:
    """The name and the stride of each residual block."""
    for stage in range(1, 5):
        yield f"layer{stage}.0", 1 if stage == 1 else 2
        yield f"layer{stage}.1", 1


def fold(weights: Weights, conv: str, norm: str) -> tuple[Array, Array]:
    """The filters and the bias of one convolution that does the batch norm after it too."""
    factor = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + EPSILON)
    bias = weights[f"{norm}.bias"] - factor * weights[f"{norm}.running_mean"]
    return weights[f"{conv}.weight"] * factor[:, None, None, None], bias


class ResNet18:
    """From images, `[N, height, width, 3]`, to the logits of 1000 classes."""

    def __init__(self, weights: Weights) -> None:
        def layer(conv: str, norm: str, stride: int = 1, activation: str = "relu") -> Callable[..., Array]:
            w, bias = fold(weights, conv, norm)
            return ops.fused_conv2d.prepare(
                w=w.transpose(2, 3, 1, 0),
                bias=bias,
                stride=stride,
                padding=w.shape[-1] // 2,
                activation=activation,
                layout="NHWC",
            )

        self.stem = layer("conv1", "bn1", stride=2)
        self.blocks = [
            (
                layer(f"{name}.conv1", f"{name}.bn1", stride),
                layer(f"{name}.conv2", f"{name}.bn2"),
                layer(f"{name}.downsample.0", f"{name}.downsample.1", stride, "none") if stride > 1 else None,
            )
            for name, stride in blocks()
        ]
        self.head = ops.linear.prepare(w=weights["fc.weight"], bias=weights["fc.bias"])

    def __call__(self, images: Array) -> Array:
        x = ops.max_pool2d(self.stem(images), window=3, stride=2, padding=1, layout="NHWC")
        for first, second, shortcut in self.blocks:
            x = second(first(x), residual=shortcut(x) if shortcut else x)
        features = ops.avg_pool2d(x, window=x.shape[1:3], layout="NHWC")
        return self.head(features[:, 0, 0])


def default_photograph() -> Image.Image:
    from sklearn.datasets import load_sample_image

    return Image.fromarray(load_sample_image("china.jpg"))


def preprocess(photograph: Image.Image) -> Array:
    """A batch of one image, cropped and scaled as in training."""
    upright = ImageOps.exif_transpose(photograph).convert("RGB")
    whole = int(SIDE / CROP)
    square, margin = ImageOps.fit(upright, (whole, whole), Image.Resampling.BICUBIC), (whole - SIDE) // 2
    pixels = np.asarray(square, np.float32)[None, margin : margin + SIDE, margin : margin + SIDE]
    return (pixels / 255 - MEAN) / DEVIATION


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photograph", nargs="?", type=Path, help="default: a tower by a lake")
    path = parser.parse_args().photograph
    try:
        images = preprocess(Image.open(path) if path else default_photograph())
    except OSError as error:
        parser.error(str(error))
    odds, names = ops.softmax(ResNet18(pretrained_weights())(images))[0], class_names()
    for number in np.argsort(-odds)[:5]:
        print(f"{odds[number]:6.1%}  {names[number]}")


if __name__ == "__main__":
    main()
