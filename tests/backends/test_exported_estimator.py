"""The graph that TensorRT and OpenVINO get, run by ONNX Runtime against PyTorch."""

import copy

import onnx
import pytest
import torch
from torch import nn

from tests.support.signals import snr_db, voiced
from tests.support.stacks import noise
from xinference_tts_plugin import catalog
from xinference_tts_plugin.backends.exported_estimator import (
    OUTPUTS,
    ExportedEstimator,
    export_onnx,
    graph_inputs,
    in_two_chunks,
    input_shapes,
)
from xinference_tts_plugin.backends.pytorch import REFERENCE
from xinference_tts_plugin.backends.runner import bucket
from xinference_tts_plugin.backends.trial import difference, run_trial
from xinference_tts_plugin.checkpoints.onnx_sessions import cpu_session
from xinference_tts_plugin.modeling.family import Clip
from xinference_tts_plugin.modeling.streaming import StreamState

STEP, X, LENGTHS = torch.tensor(3), noise(2, 107, 320), torch.tensor([[107], [63]])
CHUNKED = ((torch.arange(107) // 10 + 1) * 10).minimum(LENGTHS)  # the second row is padded


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def family(checkpoint):
    return catalog.open_family(checkpoint("cosyvoice3-0.5b"))[1].optimize()


@pytest.fixture(scope="module")
def eager(family):
    return family.codec.flow.estimator


@pytest.fixture(scope="module")
def graph(eager):
    return export_onnx(eager, X, STEP)


@pytest.fixture
def runner_of(tmp_path):
    def runner(graph):
        (tmp_path / "estimator.onnx").write_bytes(graph)
        session = cpu_session(tmp_path / "estimator.onnx")

        def run(inputs):
            arrays = {name: tensor.contiguous().numpy() for name, tensor in inputs._asdict().items()}
            return [torch.from_numpy(array) for array in session.run(OUTPUTS, arrays)]

        return run

    return runner


def streamed(estimator, cuts):
    past, velocities = [], []
    for x, visible in zip(X.split(cuts, 1), CHUNKED.split(cuts, 1), strict=True):
        velocity, cache = estimator(x, STEP, visible, past)
        past.append(cache)
        velocities.append(velocity)
    return torch.cat(velocities, dim=1)


@pytest.mark.parametrize("padded", [int, bucket], ids=["as they come", "in fixed sizes"])
def test_it_gives_pytorchs_velocity_whole_and_streamed_with_padding(eager, graph, runner_of, padded):
    exported = ExportedEstimator(eager.shape, runner_of(graph), padded)
    for visible in (LENGTHS.repeat(1, 107), CHUNKED):
        assert snr_db(eager(X, STEP, visible, [])[0], exported(X, STEP, visible, [])[0]) > 100
    expected = eager(X, STEP, CHUNKED, [])[0]
    assert snr_db(expected, streamed(exported, [10, 50, 40, 7])) > 100
    assert snr_db(expected[1, :63], exported(X[:, :63], STEP, CHUNKED[:, :63], [])[0][1]) > 100
    assert snr_db(eager(X[:, :1], STEP, CHUNKED[:, :1], [])[0], exported(X[:, :1], STEP, torch.ones(2, 1), [])[0]) > 100


def test_without_the_mask_it_fails_both_the_floor_and_the_check_at_load(eager, graph, runner_of):
    run = runner_of(graph)

    def without_chunks(inputs):
        return run(inputs._replace(mask=inputs.mask.any(1, keepdim=True).expand_as(inputs.mask)))

    kept, dropped = ExportedEstimator(eager.shape, run), ExportedEstimator(eager.shape, without_chunks)
    assert snr_db(eager(X, STEP, CHUNKED, [])[0], streamed(dropped, [50, 57])) < 60
    expected = in_two_chunks(eager, X, STEP)
    assert difference(expected, in_two_chunks(kept, X, STEP), "float32") is None
    assert "its error is" in difference(expected, in_two_chunks(dropped, X, STEP), "float32")


def test_a_streams_flow_computes_each_frame_once_and_gives_the_same_mel(family, graph, runner_of, monkeypatch):
    flow, run, frames = family.codec.flow, runner_of(graph), []
    tokens = torch.randint(50, (33,), generator=torch.Generator().manual_seed(0))

    def mel():
        state, pieces = StreamState(), []
        solving = flow.start(family.prepare_voice(Clip(voiced(0.9), 24000)), state, live=True)
        for part in (*tokens.split(4), tokens[:0]):
            state.last = not len(part)
            pieces.append(list(flow.steps(part, solving, state))[-1])
        return torch.cat(pieces), len(solving.content)

    def counted(inputs):
        frames.append(inputs.x.shape[1] * int(inputs.time == 0))
        return run(inputs)

    expected, _ = mel()
    monkeypatch.setattr(flow, "estimator", ExportedEstimator(flow.estimator.shape, counted))
    actual, total = mel()
    assert snr_db(expected, actual) > 60 and sum(frames) == total


def test_a_layer_that_would_overflow_float16_stays_float32(checkpoint, runner_of):
    family = catalog.open_family(checkpoint("cosyvoice3-0.5b"))[1].optimize()
    eager = family.codec.flow.estimator
    up, _, down = eager.blocks[0].mlp
    up.weight, down.weight = nn.Parameter(1e5 * up.weight), nn.Parameter(1e-3 * down.weight)
    trial = run_trial(family, REFERENCE, [eager])
    layers = [layer for layer in eager.modules() if isinstance(layer, nn.Linear)]
    assert [layer for layer in layers if not trial.fits_float16(layer)] == [up, down]

    plain = copy.deepcopy(eager).blocks[0].mlp.half()
    assert not plain(noise(5, up.in_features).half()).isfinite().all()
    graph = export_onnx(eager, X, STEP, trial.fits_float16)
    halves = [t for t in onnx.load_from_string(graph).graph.initializer if t.data_type == onnx.TensorProto.FLOAT16]
    assert sum(len(tensor.dims) == 2 for tensor in halves) == len(layers) - 2
    assert snr_db(eager(X, STEP, CHUNKED, [])[0], streamed(ExportedEstimator(eager.shape, runner_of(graph)), 50)) > 50


def test_it_has_no_sequences_or_branches_and_its_profile_names_every_varying_input(eager, graph):
    model = onnx.load_from_string(graph).graph
    assert not [node.op_type for node in model.node if "Sequence" in node.op_type or node.op_type in ("If", "Loop")]
    varying = {each.name for each in model.input if any(axis.dim_param for axis in each.type.tensor_type.shape.dim)}
    _, cache = eager(X[:, :20], STEP, CHUNKED[:, :20], [])
    inputs = graph_inputs(eager.shape, X[:, 20:50], STEP, CHUNKED[:, 20:50], [cache])._asdict()
    assert input_shapes(eager.shape, X, [(30, 20)]) == {name: [inputs[name].shape] for name in varying}
