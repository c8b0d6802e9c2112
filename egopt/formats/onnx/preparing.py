"""What the options change in a model before it is optimized."""

from egopt.formats.onnx.model import Model
from egopt.pipeline import Pipeline


def prepare(model: Model, pipeline: Pipeline) -> Model:
    return model
