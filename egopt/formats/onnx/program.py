"""An ONNX model as a program that the pipeline can optimize."""

from collections import Counter
from dataclasses import dataclass

from egopt.files import StrPath
from egopt.formats.onnx import reading, writing
from egopt.formats.onnx.faults import diagnosing
from egopt.formats.onnx.messages import ModelProto
from egopt.formats.onnx.model import Model, all_nodes, op_name
from egopt.formats.onnx.optimizing import optimize_model
from egopt.ir.listing import Entry
from egopt.pipeline import Pipeline


@dataclass
class OnnxProgram:
    model: Model
    pipeline: Pipeline | None = None  # The run that made it.

    def optimized(self, pipeline: Pipeline) -> "OnnxProgram":
        if pipeline.options.measure or pipeline.options.tune:
            from egopt.formats.onnx import measuring

            measuring.require_runtime(pipeline.options)
        _warn_of_idle_flags(pipeline)
        with diagnosing(self.model):
            optimized = optimize_model(self.model, pipeline)
        reading.require_shallow(optimized.proto)  # Inlined functions add their bodies' depth.
        sizes = map(writing.file_size, (self.model, optimized))
        pipeline.report.figures["file_bytes"] = dict(zip(("before", "after"), sizes))
        if pipeline.options.measure:
            with pipeline.report.phase("measure"), diagnosing(self.model):
                measuring.measure(self.model, optimized, pipeline)
        return OnnxProgram(optimized, pipeline)

    def op_counts(self) -> Counter[str]:
        """Constant nodes are left out: they are initializers by another name."""
        names = map(op_name, all_nodes(self.model.proto))
        return Counter(name for name in names if name != "Constant")

    def listing(self, pipeline: Pipeline) -> list[Entry]:
        from egopt.formats.onnx.listing import listing

        return listing(self.model)

    def check(self, optimized: "OnnxProgram", pipeline: Pipeline) -> str:
        from egopt.formats.onnx.checking import compare

        with diagnosing(self.model):
            return compare(self.model, optimized.model, pipeline)

    def save(self, path: StrPath) -> None:
        with diagnosing(self.model):
            if self.pipeline is None:
                writing.save(self.model, path)
            else:
                writing.save(self.model, path, self.pipeline.progress, self.pipeline.report.warn)

    def as_object(self) -> ModelProto:
        return writing.to_proto(self.model)


def read(path: StrPath) -> OnnxProgram:
    return OnnxProgram(reading.read(path))


def from_object(proto: ModelProto) -> OnnxProgram:
    return OnnxProgram(reading.from_proto(proto))


def _warn_of_idle_flags(pipeline: Pipeline) -> None:
    options, warn = pipeline.options, pipeline.report.warn
    if options.tune_cache and not options.tune:
        warn("--tune-cache has no effect without --tune")
    if options.threads != 1 and not (options.measure or options.tune):
        warn("--threads has no effect without --measure or --tune")
    if options.tolerance is not None and options.check is False:
        warn("--tolerance has no effect without --check")
