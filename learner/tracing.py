"""Traces a module into the ONNX graph that stores it, with its weights as inputs."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import onnx
import torch
from onnxscript.optimizer import optimize
from torch import Tensor, nn

from flappy_core.errors import InputError
from flappy_core.policy.graph import OPSET, input_name
from flappy_core.silence import silence
from flappy_core.user_code import described
from learner.modules import tensors_of


def trace(module: nn.Module, inputs: Sequence[Tensor]) -> bytes:
    """In evaluation mode, for any size of batch."""
    try:
        with _quietly():
            exported = _capture(module.eval(), tuple(inputs))
            names = [input_name(number) for number in range(len(inputs))]
            # Optimising has to wait until the weights are inputs, or it would fold them into constants.
            program = torch.onnx.export(
                exported, dynamo=True, input_names=names, opset_version=OPSET, optimize=False, verbose=False
            )
            assert program is not None
            _make_weights_inputs((model := program.model_proto).graph, module)
            model = optimize(model)
    except Exception as error:
        raise InputError(f"the network cannot be stored as ONNX: {_reason(error)}") from error
    model.graph.ClearField("value_info")
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        part.ClearField("metadata_props")  # stack traces, with the user's paths
    return model.SerializeToString()


def _capture(module: nn.Module, inputs: tuple[Tensor, ...]) -> torch.export.ExportedProgram:
    batch = torch.export.Dim("N")
    export = partial(torch.export.export, module, inputs, dynamic_shapes=(tuple({0: batch} for _ in inputs),))
    try:
        return export(strict=False)
    except Exception:
        with suppress(Exception):
            return export(strict=True)  # which takes less of Python, but keeps `len(x)` open
        raise


def _make_weights_inputs(graph: onnx.GraphProto, module: nn.Module) -> None:
    """A tensor that layers share has several names, of which the stored weights have the first."""
    stored = {id(tensor): name for name, tensor in tensors_of(module).items()}
    everything = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    first_names, inputs = {name: stored[id(tensor)] for name, tensor in everything}, {}
    for constant in list(graph.initializer):
        if name := first_names.get(constant.name):
            inputs[name] = onnx.helper.make_tensor_value_info(name, constant.data_type, list(constant.dims))
            if name != constant.name:
                graph.node.insert(0, onnx.helper.make_node("Identity", [name], [constant.name]))
            graph.initializer.remove(constant)
    graph.input.extend(inputs.values())


def _reason(error: BaseException) -> str:
    """torch wraps the cause in pages of advice."""
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__:
        error = error.__cause__
    hints = {
        "DataDependent": "its forward pass branches on a tensor's value, where torch.where would do",
        "Constraints violated": "its forward pass works for only one size of batch",
    }
    found = (f"{hint}. " for sign, hint in hints.items() if sign in f"{type(error).__name__} {error}")
    return next(found, "") + described(error)


@contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), silence():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
