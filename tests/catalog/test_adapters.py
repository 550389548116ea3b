import shutil

import pytest
import torch
from safetensors.torch import save_file

from xinference_tts_plugin import CheckpointError, catalog

PEFT = {"base_model.model.layers.0.self_attn.q_proj.lora_A.weight": torch.zeros(2, 8)}
LORALIB = {"state_dict": {"model.layers.0.attention.wqkv.lora_A": torch.zeros(2, 8)}}


@pytest.mark.parametrize(
    ("kind", "name", "write"),
    [
        ("qwen3-base", "adapter_config.json", lambda path: path.write_text("{}")),
        ("qwen3-base", "my-voice.safetensors", lambda path: save_file(PEFT, path)),
        ("spark-0.5b", "LLM/adapter_model.safetensors", lambda path: save_file(PEFT, path)),
        ("fish-1.5", "step_000000100.ckpt", lambda path: torch.save(LORALIB, path)),
        (None, "adapter_config.json", lambda path: path.write_text("{}")),
    ],
)
def test_an_adapter_is_refused_by_name(checkpoint, tmp_path, kind, name, write):
    if kind:
        shutil.copytree(checkpoint(kind), tmp_path, dirs_exist_ok=True)
    write(tmp_path / name)
    with pytest.raises(CheckpointError, match=f"{name} belongs to a LoRA adapter.*Merge it"):
        catalog.open_family(tmp_path)


def test_other_files_beside_a_model_are_no_adapter(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("fish-1.5"), tmp_path / "merged-lora")
    torch.save({"state_dict": {"flora_Alpine": torch.zeros(2)}}, folder / "optimizer.pt")
    (folder / "README.md").write_text("Merged from wqkv.lora_A and wqkv.lora_B.")
    (folder / "gone.bin").symlink_to(folder / "nowhere")
    assert catalog.open_family(folder)[0] == "merged-lora"
