import numpy as np
import onnx
import onnx.parser
import onnxruntime

from xinference_tts_plugin.checkpoints.onnx_sessions import cpu_session

# As PyTorch exports `avg_pool1d(x, 4, ceil_mode=True)`, which CAM++ pools its segments with.
POOLING = """
<ir_version: 8, opset_import: ["": 13]>
g (float[1, 1, 6] x) => (float[1, 1, 2] y) <int64[6] pads = {0, 0, 0, 0, 0, 0}> {
    padded = Pad(x, pads)
    y = AveragePool<kernel_shape = [4], strides = [4], pads = [0, 0], ceil_mode = 1>(padded)
}
"""


def test_a_partial_last_window_is_averaged_over_its_own_length(tmp_path, monkeypatch):
    onnx.save(onnx.parser.parse_model(POOLING), tmp_path / "net.onnx")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    monkeypatch.setattr(onnxruntime, "SessionOptions", lambda: options)
    (pooled,) = cpu_session(tmp_path / "net.onnx").run(None, {"x": np.ones((1, 1, 6), np.float32)})
    assert pooled.ravel().tolist() == [1, 1]
    # Only some releases give a wrong result, but all would show the fusion.
    assert [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node] == ["Pad", "AveragePool"]
