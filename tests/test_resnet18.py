import numpy as np
import pytest
import torch

from examples import resnet18, resnet18_in_torch


def test_the_pretrained_network_gives_pytorchs_logits_for_a_photograph():
    weights, images = resnet18.pretrained_weights(), resnet18.preprocess(resnet18.default_photograph())
    logits = resnet18.ResNet18(weights)(images)

    reference = resnet18_in_torch.ResNet18().eval()
    reference.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    wanted = reference(torch.from_numpy(images).permute(0, 3, 1, 2)).detach().numpy()
    np.testing.assert_allclose(logits, wanted, rtol=0, atol=1e-3)
    assert "palace" in [resnet18.class_names()[number] for number in np.argsort(-logits[0])[:5]]


def test_a_block_with_our_ops_trains_as_pytorchs_does():
    def train(layers):
        torch.manual_seed(0)
        block = resnet18_in_torch.Block(layers, 16, 16)
        step = resnet18_in_torch.trainer(torch.nn.Sequential(block, torch.nn.Flatten()), rate=0.1)
        images, labels = torch.randn(4, 8, 8, 16).permute(0, 3, 1, 2), torch.arange(4)
        return [step(images, labels).item() for _ in range(5)], block.bn2.running_var

    theirs, their_variance = train(resnet18_in_torch.TorchLayers)
    ours, variance = train(resnet18_in_torch.OpsmithLayers)
    assert theirs[-1] < 0.9 * theirs[0]
    assert ours == pytest.approx(theirs, rel=1e-4)
    torch.testing.assert_close(variance, their_variance, rtol=1e-4, atol=0)


@pytest.mark.full
def test_training_with_our_ops_follows_pytorchs_loss():
    theirs, ours = (
        resnet18_in_torch.losses(layers, steps=4, batch=4, side=64)
        for layers in (resnet18_in_torch.TorchLayers, resnet18_in_torch.OpsmithLayers)
    )
    assert theirs[-1] < 0.8 * theirs[0]
    assert ours == pytest.approx(theirs, rel=1e-3)
