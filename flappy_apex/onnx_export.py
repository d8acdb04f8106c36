"""A policy as an ONNX graph, from the game's raw observation to the action."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from flappy_core.policy.policy import Policy

_OPSET, _IR_VERSION = 17, 8  # old enough for the runtimes that people have


def to_onnx(policy: Policy) -> onnx.ModelProto:
    """Input `observation`, float32 (N, size). Outputs `action`, int64 (N,), and `q_values`, float32 (N, actions)."""
    nodes: list[onnx.NodeProto] = []
    constants: list[TensorProto] = []

    def apply(operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(operator, names, [output or f"{operator}_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    x = "observation"
    for layer in policy.layers:
        x = apply("Gemm", x, layer.matrix[:, :-1], layer.matrix[:, -1], transB=1)
        for operator, bound in (("Max", layer.low), ("Min", layer.high)):
            if np.isfinite(bound).any():
                x = apply(operator, x, np.nan_to_num(bound))

    dueling = policy.dueling != "none"
    logits = advantages = streams = apply("Reshape", x, [-1, policy.actions + dueling, policy.atoms])
    if dueling:
        value, advantages = (apply("Slice", streams, [a], [b], [1]) for a, b in ((0, 1), (1, policy.actions + 1)))
        centre = apply("ReduceMax" if policy.dueling == "max" else "ReduceMean", advantages, axes=[1])
        logits = apply("Add", advantages, apply("Sub", value, centre))
    if policy.support is None:
        apply("Squeeze", logits, [2], output="q_values")
        preferences = apply("Squeeze", advantages, [2])  # the numbers that the policy compares, and a proof covers
    else:
        preferences = apply("MatMul", apply("Softmax", logits, axis=2), policy.support, output="q_values")
    apply("Add", apply("ArgMax", preferences, axis=1, keepdims=0), policy.first_action, output="action")

    describe = helper.make_tensor_value_info
    inputs = [describe("observation", TensorProto.FLOAT, ["N", policy.layers[0].inputs])]
    outputs = [
        describe("action", TensorProto.INT64, ["N"]),
        describe("q_values", TensorProto.FLOAT, ["N", policy.actions]),
    ]
    graph = helper.make_graph(nodes, "policy", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, producer_name="flappy-apex", opset_imports=opsets, ir_version=_IR_VERSION)
    helper.set_model_props(model, {"game": json.dumps(policy.game), "observation_names": json.dumps(policy.names)})
    onnx.checker.check_model(model, full_check=True)
    return model
