"""Small ONNX models for tests, and onnxruntime as their judge."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, numpy_helper

import egopt

OTHER_DOMAINS = ("local", "custom", "com.microsoft")


def model(text: str, opset: int = 18, ir: int = 10, **weights: Any) -> ModelProto:
    """`text` is a graph with no name, and any functions after it."""
    imports = "".join(f', "{domain}" : 1' for domain in OTHER_DOMAINS if f"{domain}." in text)
    head = f'<ir_version: {ir}, opset_import: ["" : {opset}{imports}]>'
    proto = onnx.parser.parse_model(f"{head} main {text}")
    for name, array in weights.items():
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return proto


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def dense(seed: int = 0) -> ModelProto:
    """Its first weight can be kept as it is, and its second absorbs a factor."""
    text = """(float[N,32] x) => (float[N,32] y) <float two = {2}> {
        a = MatMul(x, first)  b = Relu(a)  c = Identity(b)  d = MatMul(c, second)  y = Mul(d, two)
    }"""
    return model(text, first=noise(32, 32, seed=seed), second=noise(32, 32, seed=seed + 1))


def saved(proto: ModelProto, path: Path) -> Path:
    path.write_bytes(proto.SerializeToString())
    return path


def ops(proto: ModelProto | onnx.GraphProto) -> list[str]:
    graph = proto.graph if isinstance(proto, ModelProto) else proto
    return [node.op_type for node in graph.node]


def outputs(proto: ModelProto | Path, feeds: dict[str, Any]) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = str(proto) if isinstance(proto, Path) else proto.SerializeToString()
    session = onnxruntime.InferenceSession(source, options)
    names = {
        value.name for value in (*session.get_inputs(), *session.get_overridable_initializers())
    }
    return session.run(None, {name: value for name, value in feeds.items() if name in names})


def assert_close(want: Any, got: Any, tolerance: float = 1e-5) -> None:
    if isinstance(want, list):
        assert len(want) == len(got)
        for pair in zip(want, got):
            assert_close(*pair, tolerance)
    elif want is not None and want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=10 * tolerance, atol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def optimized(proto: ModelProto, *feeds: dict[str, Any], **options: Any) -> ModelProto:
    """The result, once it is known to be valid, to agree, and to have left its input alone."""
    before = proto.SerializeToString()
    result = egopt.optimize(proto, **options).output
    assert proto.SerializeToString() == before
    onnx.checker.check_model(result, full_check=True)
    for feed in feeds:
        assert_close(outputs(proto, feed), outputs(result, feed))
    return result
