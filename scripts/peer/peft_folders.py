"""Has PEFT load our adapters, and ptrain load PEFT's, on a tiny model of every family."""

import argparse
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
import transformers

from peer import launch
from peer.metrics import TOLERANCE, deviation
from peer.settings import Settings

ORACLES = launch.ROOT / "tests" / "oracles" / "train"
TEXT = ORACLES / "text.txt"
BATCH, LENGTH = 4, 16

RUN: Settings = {
    "model.seq_length": LENGTH,
    "model.hidden_dropout": 0,
    "model.attention_dropout": 0,
    "dataset.data_path": TEXT,
    "dataset.split": "100,0,0",
    "dataset.shuffle": False,
    "train.train_iters": 1,
    "train.global_batch_size": BATCH,
    "train.micro_batch_size": 1,
    "optimizer.lr": 1e-3,
}

# B starts away from zero, so that a misplaced factor shows in the loss.
ADAPTERS: Settings = {"dim": 4, "alpha": 6, "lora_B_init_method": "normal"}
OURS: dict[str, Settings] = {
    "fused": {},
    "canonical, rsLoRA": {"canonical": True, "use_rslora": True},
    "some layers, the head": {
        "target_modules": ["*.layers.1.*.linear_fc1_up", "*.layers.0.*.linear_fc2", "output_layer"]
    },
}
OURS_WITH_EXPERTS: dict[str, Settings] = {
    "each expert, routers": {"share_expert_adapters": False, "target_modules": ["*.mlp.*"]},
    "outer factors shared": {"experts_shared_outer_loras": True},
    "a doubled rank": {"double_expert_fc1_rank": True, "use_rslora": True},
}
THEIRS: dict[str, Settings] = {
    "a list in some layers": {
        "target_modules": ["v_proj", "o_proj", "c_attn", "kv_b_proj", "in_proj_z"],
        "layers_to_transform": [1],
        "use_rslora": True,
    },
    "an expression": {"target_modules": r"^(?!.*\.0\.).*\.(?:\w*attn\.\w+_proj|c_fc)"},
    "the head": {"target_modules": ["lm_head"]},
    "all-linear": {"target_modules": "all-linear"},
}
THEIRS_WITH_EXPERTS: dict[str, Settings] = {
    "stacked experts": {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]},
    "the MLPs by name, rsLoRA": {
        "target_modules": ["o_proj", "gate_proj", "up_proj", "down_proj"],
        "use_rslora": True,
    },
    "gate and up alone": {"target_parameters": ["1.mlp.experts.gate_up_proj"]},
}


# A layer of Nemotron-H has one sublayer, its experts have no gate, and PEFT refuses its out_proj.
OURS_IN_NEMOTRON: dict[str, Settings] = {
    "fused": {},
    "each expert, routers": OURS_WITH_EXPERTS["each expert, routers"],
}
THEIRS_IN_NEMOTRON: dict[str, Settings] = {
    "mixers": {"target_modules": ["in_proj", "q_proj", "o_proj"]},
    "stacked experts": {"target_parameters": ["experts.up_proj", "experts.down_proj"]},
}
HYBRIDS = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "nemotron_h")


def load(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def their_loss(model: torch.nn.Module) -> float:
    text = torch.tensor(list(TEXT.read_bytes()[: BATCH * LENGTH + 1]))
    with torch.no_grad():
        logits = model.eval()(text[:-1].view(BATCH, LENGTH)).logits
    return float(torch.nn.functional.cross_entropy(logits.flatten(0, 1).double(), text[1:]))


def our_loss(settings: Settings) -> float:
    return launch.ptrain(RUN | settings, "--threads", 1).curves["loss"][0]


def export(*words: object) -> None:
    subprocess.run([launch.PTRAIN, "export", *map(str, words)], check=True, capture_output=True)


def load_adapters(base: Path, folder: Path) -> torch.nn.Module:
    """PEFT only warns of tensors that it lacks or passes over, so their names are compared."""
    model = peft.PeftModel.from_pretrained(load(base), folder)
    wanted = peft.get_peft_model_state_dict(model, save_embedding_layers=False).keys()
    stored = safetensors.torch.load_file(folder / "adapter_model.safetensors").keys()
    if len(wanted) != len(stored):
        raise SystemExit(f"PEFT and {folder} differ in {sorted(wanted ^ stored)}")
    return model


def check_ours(base: Path, keys: Settings, scratch: Path) -> list[float]:
    """The trained run's loss, and then those of its exports."""
    start = {"checkpoint.pretrained_checkpoint": base}
    run = start | {f"peft.{key}": value for key, value in (ADAPTERS | keys).items()}
    saved, merged, adapters = (scratch / name for name in ("saved", "merged", "adapters"))
    our_loss(run | {"checkpoint.save": saved})
    export(saved, merged, "--dtype", "fp32")
    export(saved, adapters, "--adapter")
    return [
        our_loss(run | {"checkpoint.load": saved, "checkpoint.finetune": True}),
        their_loss(load(merged)),
        their_loss(load_adapters(base, adapters)),
        our_loss(start | {"peft.adapter_path": adapters}),
    ]


def check_theirs(base: Path, options: Settings, scratch: Path) -> list[float]:
    """PEFT's loss, and then ours from its folder."""
    config = {"target_modules": [], "r": 3, "lora_alpha": 5, "init_lora_weights": False} | options
    model = peft.get_peft_model(load(base), peft.LoraConfig(task_type="CAUSAL_LM", **config))
    model.save_pretrained(scratch)
    start = {"checkpoint.pretrained_checkpoint": base, "peft.adapter_path": scratch}
    return [their_loss(model), our_loss(start)]


def check(base: Path) -> Iterator[tuple[str, list[float]]]:
    has_experts = any("experts" in name for name, _ in load(base).named_parameters())
    ours = OURS | (OURS_WITH_EXPERTS if has_experts else {})
    theirs = THEIRS | (THEIRS_WITH_EXPERTS if has_experts else {})
    if load(base).config.model_type == "nemotron_h":
        ours, theirs = OURS_IN_NEMOTRON, THEIRS_IN_NEMOTRON
    for whose, cases, check_one in (("ours", ours, check_ours), ("PEFT's", theirs, check_theirs)):
        for name, keys in cases.items():
            with tempfile.TemporaryDirectory(prefix="ptrain-") as scratch:
                yield f"{whose}, {name}", check_one(base, keys, Path(scratch))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/check-adapters", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="folders, instead of the tests' own")
    hybrids = [ORACLES.with_name("families") / name / "model" for name in HYBRIDS]
    models = parser.parse_args().models or [*sorted(ORACLES.glob("*/model")), *hybrids]
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", module="peft")
    torch.manual_seed(0)
    torch.set_num_threads(1)

    for base in models:
        for name, (want, *others) in check(base):
            error = deviation(others, [want] * len(others))
            print(f"{base.parent.name:20} {name:32} {want:.7f} {error:.1e}", flush=True)
            if error > TOLERANCE:
                raise SystemExit(f"more than {TOLERANCE:.0e} apart: {want} and {others}")


if __name__ == "__main__":
    main()
