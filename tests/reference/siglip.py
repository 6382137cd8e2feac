"""Features of the first ten layers of transformers' SigLIP, under weights made by a formula."""

import torch
from transformers import SiglipVisionConfig, SiglipVisionModel

import fixtures
from formula import noise, sample, weight


def main() -> None:
    model = SiglipVisionModel(SiglipVisionConfig(num_hidden_layers=10, hidden_act="gelu")).eval()
    for name, tensor in model.state_dict().items():
        tensor.copy_(weight("vision_model." + name.removeprefix("vision_model."), tensor.shape))
    with torch.no_grad():
        output = model(noise(1, torch.Size([1, 3, 224, 224])), output_hidden_states=True)
    stages = [*output.hidden_states[2:10:2], output.last_hidden_state]
    maps = [sample(tokens.transpose(1, 2).unflatten(2, [14, 14])) for tokens in stages]
    fixtures.write_json("nn", "siglip.json", "transformers", {"formula": maps})


if __name__ == "__main__":
    main()
