"""Reads a policy of format 1: one stack of layers over a float32 vector, with the features as its first layers."""

from typing import Any

from flappy_core.policy.layers import ACTIVATIONS
from flappy_core.spec import ObservationSpec


def upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    layers = fields["layers"]
    matrix, low, high = layers[0]
    one_hot = fields["game"].get("env") not in ("flappy", "bars", None) and (low == 0).all() and (high == 1).all()
    fixed = min(2 if one_hot else 1, len(layers) - 1)
    return {name: value for name, value in fields.items() if name not in ("layers", "noise")} | {
        "spec": ObservationSpec.vector(matrix.shape[1] - 1).to_fields(),
        "features": {"encodings": [], "layers": layers[:fixed]},
        "network": {"layers": layers[fixed:], "noise": []},
        "architecture": _architecture(layers[fixed:-1], fields["dueling"], fields["support"]),
    }


def _architecture(hidden: list[Any], dueling: str, support: Any) -> dict[str, Any]:
    """Convolutions and split streams were stored as dense layers, so that is what they become."""
    settings = {"network.layers": [len(matrix) for matrix, _, _ in hidden], "network.dueling": dueling}
    for name, (least, most) in ACTIVATIONS.items():
        if hidden and all((low == least).all() and (high == most).all() for _, low, high in hidden):
            settings["network.activation"] = name
    if support is not None:
        ends = {"network.value_min": float(support[0]), "network.value_max": float(support[-1])}
        return settings | {"network.atoms": len(support)} | ends
    return settings | {"network.atoms": 1}
