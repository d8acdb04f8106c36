"""A policy as an ONNX graph, from the game's raw observation to the action."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from flappy_core.masks import MASK_KEY, mask_columns, part_places
from flappy_core.policy.features import LARGEST_SCALED, Encoding, Features, OneHot, Scaling
from flappy_core.policy.graph import Graph, input_name
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy
from flappy_core.resizing import resizing
from flappy_core.spec import Column

_OPSET, _IR_VERSION = 17, 8  # of a plain stack: old enough for the runtimes that people have
_FURTHEST_IN_FLOAT32 = 1000  # spreads from zero


def exported_inputs(policy: Policy) -> list[Column]:
    """A lone number or vector goes in as (N, size), in float32 if that will do. Any other column goes in as it is."""
    first = policy.spec.columns[0]
    if policy.spec.nested or len(first.shape) > 1:
        return list((policy.raw_spec or policy.spec).columns)
    encoding = policy.features.encodings[0] if policy.features and policy.features.encodings else None
    rounds = isinstance(encoding, Scaling) and np.abs(encoding.shift * encoding.scale).max() > _FURTHEST_IN_FLOAT32
    rounds |= isinstance(encoding, OneHot) and np.abs(encoding.categories).max() > 2**24
    return [replace(first, shape=(first.size,), dtype=first.dtype if rounds else "<f4")]


def takes_a_mask(policy: Policy) -> bool:
    """As an optional input. One that is part of the observation needs none."""
    return policy.masked in ("info", "method")


def to_onnx(policy: Policy) -> onnx.ModelProto:
    """With an input for each column, and the outputs `action`, int64 (N,), and `q_values`, float32 (N, actions)."""
    builder, columns = _Builder(), policy.spec.columns
    parts = [builder.column(*pair) for pair in zip((policy.raw_spec or policy.spec).columns, columns, strict=True)]
    if policy.features is None:
        pairs = zip(parts, columns, strict=True)
        inputs = [builder.apply("Reshape", builder.cast(x, np.float32), [-1, *column.shape]) for x, column in pairs]
    else:
        inputs = [builder.features(policy.features, parts)]
    if isinstance(policy.network, Graph):
        policy.values(np.zeros(1, policy.spec.dtype))  # refuses a graph that does not run
        builder.head(policy, builder.graph(policy.network, inputs))
    else:
        builder.head(policy, builder.layers(policy.network.layers, inputs[0]))
    describe = helper.make_tensor_value_info
    taken = [describe(c.name, _type_of(c.dtype), ["N", *c.shape]) for c in exported_inputs(policy)]
    if takes_a_mask(policy):  # a constant of the same name is its default
        taken.append(describe(MASK_KEY, TensorProto.BOOL, ["M", policy.actions]))
        builder.constants.append(numpy_helper.from_array(np.ones((1, policy.actions), np.bool_), MASK_KEY))
    choice = () if policy.choices is None else policy.choices.shape[1:]
    given = [
        describe("action", TensorProto.INT64, ["N", *choice]),
        describe("q_values", TensorProto.FLOAT, ["N", policy.actions]),
    ]
    graph = helper.make_graph(builder.nodes, "policy", taken, given, builder.constants)
    model = helper.make_model(graph, producer_name="flappy-apex", **builder.model_fields)
    helper.set_model_props(model, {"game": json.dumps(policy.game), "observation_names": json.dumps(policy.names)})
    onnx.checker.check_model(model, full_check=True)
    return model


def _type_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class _Builder:
    """Each method adds nodes, and gives the name of their result."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._opset, opsets = _OPSET, [helper.make_opsetid("", _OPSET)]
        self.model_fields: dict[str, Any] = {"opset_imports": opsets, "ir_version": _IR_VERSION}

    def apply(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [output or f"{operator}_{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def cast(self, x: str, dtype: Any) -> str:
        return self.apply("Cast", x, to=_type_of(dtype))

    def column(self, raw: Column, column: Column) -> str:
        """(N, values), once it has shrunk."""
        apply, x = self.apply, raw.name
        if raw != column:
            how = resizing(raw, column)
            rows, columns = how.rows.astype(np.float64), how.columns.astype(np.float64)
            x = apply("Reshape", self.cast(x, np.float64), [-1, rows.shape[1], columns.shape[1] * how.depth])
            x = apply("Reshape", apply("MatMul", rows, x), [-1, columns.shape[1], how.depth])
            x = apply("Mul", apply("MatMul", columns, x), how.gain)
            x = apply("Floor", apply("Add", x, 0.5)) if column.dtype == "|u1" else x
        return apply("Reshape", x, [-1, column.size])

    def features(self, features: Features, parts: list[str]) -> str:
        parts = [self._encode(encoding, x) for encoding, x in zip(features.encodings, parts, strict=False)] or parts
        return self.layers(features.layers, self.apply("Concat", *(self.cast(x, np.float32) for x in parts), axis=1))

    def _encode(self, encoding: Encoding, x: str) -> str:
        x = self.cast(x, dtype := encoding[0].dtype)
        if isinstance(encoding, OneHot):
            return self.apply("Equal", self.apply("Gather", x, encoding.parts, axis=1), encoding.categories)
        scaled = self.apply("Mul", self.apply("Add", x, encoding.shift), encoding.scale)
        return self.apply("Clip", scaled, *np.array([-LARGEST_SCALED, LARGEST_SCALED], dtype))

    def layers(self, layers: tuple[Layer, ...], x: str) -> str:
        for layer in layers:
            x = self.apply("Gemm", x, layer.matrix[:, :-1], layer.matrix[:, -1], transB=1)
            for operator, bound in (("Max", layer.low), ("Min", layer.high)):
                if np.isfinite(bound).any():
                    x = self.apply(operator, x, np.nan_to_num(bound))
        return x

    def graph(self, graph: Graph, inputs: list[str]) -> str:
        """The stored graph, with its weights as constants. The model takes its opset."""
        model = onnx.compose.add_prefix(onnx.load_model_from_string(graph.model), "network/")
        sources = graph.weights | {input_name(number): x for number, x in enumerate(inputs)}
        for each in model.graph.input:
            source = sources[each.name.removeprefix("network/")]
            if isinstance(source, str):
                self.apply("Identity", source, output=each.name)
            else:
                self.constants.append(numpy_helper.from_array(source, each.name))
        self.nodes += model.graph.node
        self.constants += model.graph.initializer
        self.model_fields = {
            "opset_imports": model.opset_import,
            "ir_version": model.ir_version,
            "functions": model.functions,
        }
        self._opset = next(each.version for each in model.opset_import if not each.domain)
        return self.apply("Transpose", model.graph.output[0].name)

    def head(self, policy: Policy, x: str) -> None:
        apply, dueling = self.apply, policy.dueling != "none"
        logits = advantages = streams = apply("Reshape", x, [-1, policy.actions + dueling, policy.atoms])
        if dueling:
            value, advantages = (apply("Slice", streams, [a], [b], [1]) for a, b in ((0, 1), (1, policy.actions + 1)))
            operator = "ReduceMax" if policy.dueling == "max" else "ReduceMean"
            centre = apply(operator, advantages, axes=[1]) if self._opset < 18 else apply(operator, advantages, [1])
            logits = apply("Add", advantages, apply("Sub", value, centre))
        if policy.support is None:
            apply("Squeeze", logits, [2], output="q_values")
            preferences = apply("Squeeze", advantages, [2])  # the numbers that the policy compares, and a proof covers
        else:
            preferences = apply("MatMul", apply("Softmax", logits, axis=2), policy.support, output="q_values")
        if policy.masked:
            legal = MASK_KEY if takes_a_mask(policy) else self._observed_masks(policy)
            preferences = apply("Where", legal, preferences, np.float32(-np.inf))
        best = apply("ArgMax", preferences, axis=1, keepdims=0)
        if policy.choices is None:
            apply("Add", best, policy.first_action, output="action")
        else:
            apply("Gather", policy.choices.astype(np.int64), best, output="action")

    def _observed_masks(self, policy: Policy) -> str:
        apply, frames, columns, parts = self.apply, policy.game.get("frame_stack", 1), mask_columns(policy.spec), []
        for column in columns:
            stacked = apply("Reshape", self.cast(column.name, np.float32), [-1, frames, column.size // frames])
            parts.append(apply("Gather", stacked, frames - 1, axis=1))
        masks, width = apply("Concat", *parts, axis=1), sum(column.size for column in columns) // frames
        if policy.choices is not None and width == (places := part_places(policy.choices))[-1, -1] + 1:
            masks = apply("Min", *(apply("Gather", masks, place, axis=1) for place in places.T))
        return self.cast(masks, np.bool_)
