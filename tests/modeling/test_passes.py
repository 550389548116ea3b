"""Each inference pass removes the layers that it is for, and leaves the plain model's results alone."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from tests.support.signals import snr_db
from tests.support.stacks import CONFIGS, noise, seeded
from xinference_tts_plugin.checkpoints.weight_norm import weight_norm
from xinference_tts_plugin.modeling import passes
from xinference_tts_plugin.modeling.layers import Embeddings, FSQCodebook, LayerScale, Projections, Snake, SnakeBeta
from xinference_tts_plugin.modeling.streaming import Chain, Conv, ConvNeXt, ConvTranspose, StreamState, Upsample
from xinference_tts_plugin.modeling.transformer import Attention, Transformer

LEFT_TO_DO = {
    passes.fold_weight_norm: parametrize.is_parametrized,
    passes.fold_layer_scales: lambda layer: isinstance(layer, LayerScale),
    passes.fuse_projections: lambda layer: isinstance(layer, Projections),
    passes.split_rope_halves: lambda layer: isinstance(layer, Attention) and layer.config.rope_interleaved,
    passes.lower_transposed_convs: lambda layer: isinstance(layer, ConvTranspose),
    passes.fold_snakes: lambda layer: type(layer) in (Snake, SnakeBeta),
    passes.fuse_activations: lambda layer: (
        isinstance(layer, Chain) and any(isinstance(part, Snake | nn.GELU) for part in layer)
    ),
    passes.stack_embeddings: lambda layer: isinstance(layer, Embeddings),
    passes.compute_weights: lambda layer: hasattr(layer, "compute"),
}


class EveryLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embeddings = Embeddings([nn.Embedding(40, 48), FSQCodebook(48, (8, 5))])
        self.interleaved, self.scaled = Transformer(CONFIGS["interleaved"]), Transformer(CONFIGS["windowed"])
        self.narrow = nn.Linear(48, 40)
        upsample = Upsample(8, 4, 7, 3, trim=2)
        weight_norm(upsample.conv)
        self.vocoder = Chain(SnakeBeta(40), weight_norm(Conv(40, 8, 3)), ConvNeXt(8, 12), Snake(1, 8, 1), upsample)

    def forward(self, codes):
        x = self.scaled(self.narrow(self.interleaved(self.embeddings(codes).sum(1)[None])))
        return self.vocoder(x[0], StreamState())


def test_each_shared_pass_does_its_work_and_changes_no_result():
    model, codes = seeded(EveryLayer()), torch.arange(40).view(20, 2)
    expected = model(codes)
    for apply in passes.SHARED:
        assert any(map(LEFT_TO_DO[apply], model.modules())), apply.__name__
        apply(model)
        assert not any(map(LEFT_TO_DO[apply], model.modules())), apply.__name__
        assert snr_db(expected, model(codes)) > 100, apply.__name__


def test_the_sources_of_a_lazy_weight_are_freed_with_it_and_need_no_collection():
    model = seeded(EveryLayer())
    for apply in passes.LAZY:
        apply(model)
    layers = [weakref.ref(layer) for layer in model.modules()]
    gc.disable()
    try:
        del model
        assert not [layer() for layer in layers if layer() is not None]
    finally:
        gc.enable()


@pytest.mark.parametrize("bias", [False, True])
def test_a_cut_head_gives_the_chosen_logits(bias):
    head, x = seeded(nn.Linear(8, 20, bias)), noise(3, 8)
    assert snr_db(head(x)[:, [17, 2, 5]], passes.select_outputs(head, [17, 2, 5])(x)) > 120


def test_a_table_on_the_host_is_neither_moved_nor_copied():
    table = seeded(nn.Embedding(5, 4))
    weight, wrapped = table.weight.data_ptr(), passes.OnHost(table).to("meta", torch.bfloat16)
    assert table.weight.data_ptr() == weight
    assert torch.equal(wrapped(torch.tensor([3])), table.weight[[3]])
