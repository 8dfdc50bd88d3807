"""Conversion of a torch module to an ONNX model whose inputs and outputs have a batch axis of any size."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import torch as th
from onnx import compose, helper

OUTPUT_NAMES = ("action", "next_state")
OPSET_VERSION = 18
BATCH_AXIS = "batch"
INTERNAL_PREFIX = "network/"


def _make_value_info(name: str, example: np.ndarray, has_batch_axis: bool = True) -> onnx.ValueInfoProto:
    shape: list[Any] = [BATCH_AXIS] * has_batch_axis + list(example.shape[1:])
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(example.dtype), shape)


def convert_network(
    network: th.nn.Module, inputs: Mapping[str, np.ndarray], use_scan: bool, use_dynamo: bool
) -> onnx.ModelProto:
    """
    Convert ``network`` to a model with the inputs ``inputs`` and the outputs ``OUTPUT_NAMES``.

    :param network: Module that takes the values of ``inputs`` in order
    :param inputs: An example batch for each input name
    :param use_scan: Whether to convert the module for one row, and loop over the batch in the graph. This is slower on
        large batches, but supports modules that read the batch size as a Python integer.
    :param use_dynamo: Whether to use ``torch.export``, which takes seconds longer than the TorchScript exporter
    """
    tensors = tuple(th.as_tensor(array[:1] if use_scan else array) for array in inputs.values())
    # Torch omits unused inputs and restricts their names, so the public names are connected afterwards.
    input_names, stream = [f"input_{index}" for index in range(len(inputs))], io.BytesIO()
    options: dict[str, Any] = dict(input_names=input_names, output_names=OUTPUT_NAMES, opset_version=OPSET_VERSION)
    options["f"] = None if use_dynamo else stream
    if not use_scan:
        options["dynamic_axes"] = {name: {0: BATCH_AXIS} for name in (*input_names, *OUTPUT_NAMES)}
    with warnings.catch_warnings(action="ignore"), th.no_grad():
        outputs = {name: tensor.numpy() for name, tensor in zip(OUTPUT_NAMES, network(*tensors), strict=True)}
        program: Any = th.onnx.export(network, tensors, dynamo=use_dynamo, verbose=False, **options)
    model = compose.add_prefix(
        program.model_proto if use_dynamo else onnx.load_from_string(stream.getvalue()), INTERNAL_PREFIX
    )

    nodes, initializers = list(model.graph.node), list(model.graph.initializer)
    internal_inputs, internal_outputs = ([INTERNAL_PREFIX + name for name in names] for names in (input_names, OUTPUT_NAMES))
    if use_scan:
        nodes = [_make_scan_node(nodes, inputs, outputs, internal_inputs, internal_outputs)]
    else:
        nodes[:0] = [helper.make_node("Identity", [a], [b]) for a, b in zip(inputs, internal_inputs, strict=True)]
        nodes += [helper.make_node("Identity", [a], [b]) for a, b in zip(internal_outputs, outputs, strict=True)]
    input_infos, output_infos = ([_make_value_info(*item) for item in arrays.items()] for arrays in (inputs, outputs))
    model.graph.CopyFrom(helper.make_graph(nodes, "agent", input_infos, output_infos, initializers))
    onnx.checker.check_model(model)
    return model


def _make_scan_node(
    nodes: list[onnx.NodeProto],
    inputs: Mapping[str, np.ndarray],
    outputs: Mapping[str, np.ndarray],
    internal_inputs: list[str],
    internal_outputs: list[str],
) -> onnx.NodeProto:
    """Return a node that runs ``nodes``, which require a batch of size 1, on each row of ``inputs``."""
    axes_name = f"{INTERNAL_PREFIX}row_axes"
    body_nodes = [
        helper.make_node("Constant", [], [axes_name], value_ints=[0]),
        *(helper.make_node("Unsqueeze", [f"{name}/row", axes_name], [name]) for name in internal_inputs),
        *nodes,
        *(helper.make_node("Squeeze", [name, axes_name], [f"{name}/row"]) for name in internal_outputs),
    ]
    row_inputs, row_outputs = (
        [_make_value_info(f"{name}/row", array, False) for name, array in zip(names, arrays.values(), strict=True)]
        for names, arrays in ((internal_inputs, inputs), (internal_outputs, outputs))
    )
    body = helper.make_graph(body_nodes, "row", row_inputs, row_outputs)
    return helper.make_node("Scan", list(inputs), list(outputs), body=body, num_scan_inputs=len(inputs))
