"""Draws seeded weights for a folder that holds a config.json: `python -m peer.weights FOLDER`."""

import argparse
import shutil
import tempfile
from pathlib import Path

import torch
import transformers

# Biases of 0 and gains of 1 would hide a trainer that ignores or swaps them.
VECTOR_STD = 0.1

ONE_FILE = "1TB"


def draw(folder: Path, shard_size: str) -> None:
    """Stores them in the type that config.json names, and leaves that file as it is."""
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(0)
    expert_biases = [item for item in model.named_buffers() if item[0].endswith("correction_bias")]
    for name, parameter in [*model.named_parameters(), *expert_biases]:
        is_vector = parameter.ndim == 1
        mean = 1.0 if is_vector and name.endswith("weight") else 0.0
        std = VECTOR_STD if is_vector else config.get_text_config().initializer_range
        parameter.detach().copy_(torch.normal(mean, std, parameter.shape, generator=generator))
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        model.save_pretrained(staging, max_shard_size=shard_size)
        for path in Path(staging).glob("*.safetensors*"):
            shutil.move(path, folder / path.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    draw(parser.parse_args().folder, ONE_FILE)


if __name__ == "__main__":
    main()
