"""Every family can be built from its configs, loaded, trained and saved, and its inference passes change no result."""

import gc
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from tests.support.recordings import unsharded
from tests.support.signals import snr_db, voiced
from tests.tiny import SPEAKERS, family_of
from xinference_tts_plugin import catalog, load
from xinference_tts_plugin.backends.pytorch import REFERENCE
from xinference_tts_plugin.checkpoints.tensors import shard_paths
from xinference_tts_plugin.diagnostics.tracing import Recorder
from xinference_tts_plugin.modeling import passes
from xinference_tts_plugin.modeling.family import Clip, SegmentInput
from xinference_tts_plugin.thirdparty.spark_tts.grammar import CHOICES
from xinference_tts_plugin.thirdparty.spark_tts.prompt import prompt_ids

TEXT, CLIP, STEPS = "Hello there.", Clip(voiced(0.6), 24000, "Oh."), 6
READERS = {".safetensors": load_file}


@pytest.fixture(params=SPEAKERS)
def kind(request):
    return request.param


@pytest.fixture
def opened(kind, checkpoint):
    return lambda: catalog.open_family(checkpoint(kind))[1]


def tensors_in(path):
    return {
        name: tensor
        for shard in shard_paths(path)
        for name, tensor in READERS.get(path.suffix, torch.load)(shard).items()
    }


def weight_files(kind):
    module, variant = family_of(kind)
    return list(module.weight_files(variant))


def segment_for(family):
    can = family.capabilities
    voice = family.prepare_voice(next(iter(can.presets), CLIP))
    return SegmentInput(TEXT, voice, None, None, can.options(), can.sampling, 1, False)


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_a_family_is_built_from_its_configs_alone(kind, opened, checkpoint, tmp_path, device):
    folder = shutil.copytree(checkpoint(kind), tmp_path / "configs")
    for file in weight_files(kind):
        for shard in shard_paths(folder / file):
            shard.unlink()
    arguments = {name: value for name, value in catalog.recognise(checkpoint(kind)).model.items() if name != "_target_"}
    loaded = opened()
    with torch.device(device):
        built = type(loaded)(folder, **arguments)
    assert {tensor.device.type for tensor in built.state_dict().values()} == {device}
    assert {name: t.shape for name, t in built.state_dict().items()} == {
        name: t.shape for name, t in loaded.state_dict().items()
    }


def test_the_table_maps_every_name_both_ways(opened):
    family = opened()
    for own in family.state_dict():
        (file,) = [file for file in family.checkpoint.files if file.stored_name(own)]
        assert file.own_name(file.stored_name(own)) == own


def test_load_then_save_gives_the_same_files_and_tensors(kind, opened, checkpoint, tmp_path):
    source, saved = checkpoint(kind), tmp_path / "saved"
    opened().save(saved)
    files = sorted(unsharded(path.relative_to(source) for path in source.rglob("*") if path.is_file()))
    assert files == sorted(path.relative_to(saved) for path in saved.rglob("*") if path.is_file())
    for file in files:
        if file.as_posix() in weight_files(kind):
            assert_close(tensors_in(saved / file), tensors_in(source / file), rtol=0, atol=0)
        else:
            assert (saved / file).read_bytes() == (source / file).read_bytes()


def test_what_is_saved_comes_from_the_modules_and_speaks(opened, tmp_path):
    family = opened()
    with torch.no_grad():
        for weight in [*family.model.parameters(), *family.codec.parameters()]:
            weight.mul_(0.5)
    family.save(tmp_path / "saved")
    again = catalog.open_family(tmp_path / "saved")[1]
    for part in ("model", "codec"):
        assert_close(getattr(again, part).state_dict(), getattr(family, part).state_dict(), rtol=0, atol=0)
    assert not torch.equal(again.model.head.weight, opened().model.head.weight)
    with load(tmp_path / "saved", "cpu", backend="torch") as model:
        assert len(model.synthesize(TEXT, max_new_tokens=3, normalize=False).audio)


def test_saving_overwrites_nothing_and_comes_before_the_passes(opened, tmp_path):
    family = opened()
    with pytest.raises(FileExistsError):
        family.save(family.checkpoint.folder)
    with pytest.raises(ValueError, match="inference passes"):
        family.optimize().save(tmp_path / "saved")


def test_the_passes_run_no_garbage_collection(opened, monkeypatch):
    family, collections = opened(), []
    monkeypatch.setattr(gc, "get_freeze_count", lambda: 375)  # as Python 3.12 reports from its start
    monkeypatch.setattr(gc, "collect", lambda: collections.append(1))
    family.optimize()
    assert not collections


# Each takes a plain family, a segment and the tokens [steps, n] that generation chose. It gives the inputs of all
# positions, the codes for `forward` if it takes any, and the ids that generation keeps of each kind of logits.


def qwen3_sequence(family, segment, tokens):
    prompt, later = family.prompter(TEXT, segment.voice, None, None, whole_text=segment.options.non_streaming_mode)
    text = later[torch.arange(len(tokens) - 1).clamp(max=len(later) - 1)]
    c = family.config.talker_config
    x = torch.cat([prompt, family.model.embed_frames(tokens[:-1]) + text])
    return x, tokens, [*range(c.codes), c.codec_eos_token_id], slice(None)


def fish_sequence(family, segment, tokens):
    model, offset = family.model, family.tokenizer.CODE_OFFSET
    frames = torch.cat([torch.tensor(model.speech_tokens)[tokens[:, :1]], tokens[:, 1:] + offset], dim=1)
    matrix = torch.cat([torch.from_numpy(family.prompt(TEXT, segment.voice).T), frames[:-1]])
    return (
        model.embed(matrix),
        frames[:, 1:],
        [*model.speech_tokens, family.tokenizer.end],
        slice(offset, offset + family.fast_codes),
    )


def spark_sequence(family, segment, tokens):
    ids = [*prompt_ids(family.tokenizer, TEXT, segment.voice, segment.options), *CHOICES[tokens[:-1, 0]].tolist()]
    return family.model.embed(ids), None, CHOICES.tolist(), None


def cosyvoice3_sequence(family, segment, tokens):
    x = torch.cat([family.begin(segment).pending, family.model.speech_embedding(tokens[:-1, 0])])
    return x, None, slice(None), None


SEQUENCES = {
    "qwen3": qwen3_sequence,
    "fish": fish_sequence,
    "fishaudio": fish_sequence,
    "spark": spark_sequence,
    "cosyvoice3": cosyvoice3_sequence,
}


def centred(logits):
    return logits.detach() - logits.detach().mean(-1, keepdim=True)


def test_the_forward_gives_generations_logits_and_gradients_reach_every_weight(kind, opened):
    generator = opened().optimize()
    recorder = Recorder(generator, REFERENCE, 1)
    trace = recorder.record(segment_for(generator), STEPS)
    tokens = torch.tensor(trace.tokens)

    family = opened()
    family.model.float()
    x, codes, ids, depth_ids = SEQUENCES[kind.partition("-")[0]](family, segment_for(family), tokens)
    # The sequence is the second row of a batch, and is padded at its end.
    steps, x = slice(len(x) - len(tokens), len(x)), torch.nn.functional.pad(x, (0, 0, 0, 3), value=1.0)
    batch = torch.stack([x.detach().flip(0), x])
    hidden = family.model.backbone(batch)[1, steps]
    first, depth = (family.model(hidden), None) if codes is None else family.model(hidden, codes)

    assert len(tokens) >= STEPS
    for expected, actual in zip(trace.vectors["first logits"], first[:, ids], strict=True):
        assert snr_db(expected, centred(actual)) > 80
    loss = first.logsumexp(-1).sum()
    if depth is not None:
        generated = depth[:, -generator.model.depth_decoder.count :, depth_ids].flatten(0, 1)
        for expected, actual in zip(trace.vectors["small stack logits"], generated, strict=True):
            assert snr_db(expected, centred(actual)) > 80
        loss = loss + depth.logsumexp(-1).sum()
    loss.backward()
    assert [
        name for name, weight in family.model.named_parameters() if weight.grad is None or not weight.grad.any()
    ] == []


@torch.inference_mode()
def decoded(family, segment):
    codes = torch.from_numpy(np.random.default_rng(0).integers(200, size=(12, family.codebooks)))
    state = family.start_codec(segment, None)
    state.last = True
    return family.codec(codes, state)


def test_each_pass_leaves_the_codecs_audio_alone(opened):
    family = opened().requires_grad_(False)
    segment = segment_for(family)
    if hasattr(segment.voice, "primed"):  # a codec state, which belongs to the modules that made it
        segment.voice.codes = None
    expected = decoded(family, segment)
    for apply in passes.SHARED:
        apply(family.codec)
        assert snr_db(expected, decoded(family, segment)) > 55, apply.__name__
    assert snr_db(expected, decoded(opened().optimize(), segment)) > 55
