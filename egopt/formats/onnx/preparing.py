"""What the options change in a model before it is optimized. Each step loads only if it runs."""

from dataclasses import replace

from onnx import ModelProto

from egopt.formats.onnx.model import Model
from egopt.pipeline import Pipeline


def prepare(given: Model, pipeline: Pipeline) -> Model:
    options = pipeline.options
    if options.opset is None:
        return given
    from egopt.formats.onnx import upgrading
    from egopt.formats.onnx.editing import Editor

    opset = upgrading.target_opset(options.opset, given, pipeline.report)
    if opset == given.opset:
        return given
    model, editor = _copy(given), Editor(given)
    upgrading.upgrade_graph(model, opset, editor)
    upgrading.upgrade_functions(model, editor)
    return model


def _copy(model: Model) -> Model:
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    return replace(model, proto=proto, weights=list(model.weights))
