"""Features of timm's two backbones, under weights made by a formula and under the hub's."""

import timm
import torch

import fixtures
from formula import noise, sample, weight

MODELS = {"resnext50": "resnext50_32x4d.a1h_in1k", "mobilenetv3": "mobilenetv3_large_100.ra_in1k"}


def stage_features(model: torch.nn.Module) -> list[dict[str, object]]:
    """The shape of each stage's output, and evenly spaced values from it."""
    found: list[dict[str, object]] = []

    def record(_module: object, _inputs: object, output: torch.Tensor) -> None:
        found.append(sample(output))

    for name, module in model.named_modules():
        if name[:-1] in ("layer", "blocks."):
            module.register_forward_hook(record)
    with torch.no_grad():
        model.eval()(noise(1, torch.Size([2, 3, 67, 45])))
    return found


def main() -> None:
    content: dict[str, object] = {}
    for key, name in MODELS.items():
        model = timm.create_model(name)
        for part, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(weight(part, tensor.shape))
        published = timm.create_model(name, pretrained=True)
        content[key] = {"formula": stage_features(model), "published": stage_features(published)}
    fixtures.write_json("nn", "backbones.json", "timm", content)


if __name__ == "__main__":
    main()
