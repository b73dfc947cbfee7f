"""From recorded tensors to ONNX's own structures."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from metricfit._version import __version__
from metricfit.exporting._tensor import Tensor, tensor

_DOMAINS = {"LabelEncoder": "ai.onnx.ml", "TreeEnsemble": "ai.onnx.ml", "Tokenizer": "com.microsoft"}
_VERSIONS = {"": 20, "ai.onnx.ml": 5, "com.microsoft": 1}
# Of an operator with several results, a tensor is the first, unless its attribute "result" says otherwise.
_N_RESULTS = {"TopK": 2, "Unique": 3}


def onnx_model(inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor], notes: dict[str, str]) -> Any:
    """Return the model that computes the outputs. ``notes`` become its metadata."""
    writer = _Writer({one.serial: name for name, one in inputs.items()})
    nodes = writer.nodes(_ancestors(outputs.values()))
    nodes += [helper.make_node("Identity", [writer.names[one.serial]], [name]) for name, one in outputs.items()]
    takes, gives = ([_described(name, one, "n") for name, one in side.items()] for side in (inputs, outputs))
    graph = helper.make_graph(nodes, "metricfit", takes, gives, writer.constants)
    domains = {"", *(node.domain for node in nodes)}
    versions = [helper.make_opsetid(domain, _VERSIONS[domain]) for domain in sorted(domains)]
    model = helper.make_model(
        graph, opset_imports=versions, ir_version=10, producer_name="metricfit", producer_version=__version__
    )
    helper.set_model_props(model, notes)
    return model


def repeated(step: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor, limit: int) -> Tensor:
    """Return the state at the end of a loop. A step returns the next state, and whether to go on."""
    arguments = [Tensor(example, "Input") for example in (np.int64(0), np.True_, start.example)]
    state, goes_on = step(arguments[2])
    inner, outer = {one.serial: one for one in arguments}, []
    for one in _ancestors([goes_on, state]):
        if any(operand.serial in inner for operand in one.inputs):
            inner[one.serial] = one
        elif one.serial not in inner:
            outer.append(one)
    body = arguments, list(inner.values()), [goes_on, state]
    return Tensor(start.example, "Loop", [tensor(limit), tensor(True), start, *outer], body=body)


def _ancestors(results: Iterable[Tensor]) -> list[Tensor]:
    """Return all that the results depend on, in the order of its making."""
    found, waiting = {}, list(results)
    while waiting:
        if (one := waiting.pop()).serial not in found:
            found[one.serial] = one
            waiting += one.inputs
    return [found[serial] for serial in sorted(found)]


def _described(name: str, one: Tensor, rows: str | None = None) -> Any:
    shape = [rows, *one.shape[1:]][: one.ndim]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(one.dtype), shape)


class _Writer:
    """Names tensors, and writes each distinct constant or step once."""

    def __init__(self, names: dict[int, str]) -> None:
        self.names = names
        self.constants: list[Any] = []
        self._written: dict[Any, list[str]] = {}

    def nodes(self, tensors: Iterable[Tensor]) -> list[Any]:
        nodes = []
        for one in tensors:
            if one.serial in self.names:
                continue
            attributes = dict(one.attributes)
            result, name = attributes.pop("result", 0), attributes.pop("name", None)
            if one.varies:
                inputs = [self.names[operand.serial] for operand in one.inputs[: 3 if "body" in attributes else None]]
                proto = helper.make_node(one.operator, inputs, [], domain=_DOMAINS.get(one.operator))
                proto.attribute.extend(self._attribute(*pair) for pair in attributes.items())
            else:
                proto = numpy_helper.from_array(one.example)
            if (key := proto.SerializeToString()) not in self._written:
                n_results = _N_RESULTS.get(one.operator, 1)
                self._written[key] = names = [f"::{len(self._written)}" + "'" * place for place in range(n_results)]
                if one.varies:
                    proto.name = f"{name} ({names[0]})" if name else ""
                    proto.output.extend(names)
                    nodes.append(proto)
                else:
                    proto.name = names[0]
                    self.constants.append(proto)
            self.names[one.serial] = self._written[key][result]
        return nodes

    def _attribute(self, name: str, value: Any) -> Any:
        if name == "body":
            arguments, steps, results = value
            self.names |= {one.serial: f"::{len(self.names)}:{place}" for place, one in enumerate(arguments)}
            nodes = self.nodes(steps)
            takes, gives = ([_described(self.names[one.serial], one) for one in own] for own in (arguments, results))
            value = helper.make_graph(nodes, "step", takes, gives)
        elif isinstance(value, np.ndarray) and value.dtype.kind == "i":  # make_attribute would inspect every item
            return onnx.AttributeProto(name=name, type="INTS", ints=value.tolist())
        elif isinstance(value, np.ndarray):
            value = numpy_helper.from_array(value)
        return helper.make_attribute(name, value)
