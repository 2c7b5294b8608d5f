"""An editable representation of an ONNX model, which can be run and serialized again."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

from tellapart.imaging.decoding import Pixels
from tellapart.tasks import DecisionRule
from tellapart.utils.onnx_runtime import create_session

Array = npt.NDArray[Any]

INPUT_NAME = "pixels"


@dataclass(eq=False)
class Node:
    """One ONNX operator. An omitted optional input has the name ""."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def output(self) -> str:
        return self.outputs[0]


@dataclass
class OnnxGraph:
    """A model's nodes in topological order, with its constants and output names."""

    nodes: list[Node]
    constants: dict[str, Array]
    outputs: list[str]
    source: onnx.ModelProto  # for its signature and metadata

    @classmethod
    def parse(cls, content: bytes, output_names: Collection[str] | None = None) -> Self:
        """Read the subgraph that computes `output_names`, by default every output.

        Intermediate tensors get short names, because a file stores each name several times.
        """
        model = onnx.load_from_string(content)
        outputs = [output.name for output in model.graph.output]
        outputs = [name for name in outputs if output_names is None or name in output_names]
        short_names = {name: name for name in ("", INPUT_NAME, *outputs)}

        def shorten_name(name: str) -> str:
            return short_names.setdefault(name, str(len(short_names)))

        nodes = []
        constants = {
            shorten_name(tensor.name): numpy_helper.to_array(tensor)
            for tensor in model.graph.initializer
        }
        for proto in model.graph.node:
            node = Node(
                op=proto.op_type,
                inputs=[shorten_name(name) for name in proto.input],
                outputs=[shorten_name(name) for name in proto.output],
                attributes={a.name: helper.get_attribute_value(a) for a in proto.attribute},
            )
            if node.op == "Constant":
                constants[node.output] = numpy_helper.to_array(node.attributes["value"])
            elif node.op == "Identity" and node.inputs[0] in constants:
                constants[node.output] = constants[node.inputs[0]]
            else:
                nodes.append(node)
        graph = cls(nodes, constants, outputs, model)
        graph.remove_dead_nodes()
        return graph

    @property
    def image_size(self) -> int:
        return int(self.source.graph.input[0].type.tensor_type.shape.dim[1].dim_value)

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.source.metadata_props}

    @property
    def labels(self) -> list[str]:
        return list(json.loads(self.metadata["labels"]))

    @property
    def decision_rule(self) -> DecisionRule:
        return DecisionRule.from_metadata(self.metadata, len(self.labels))

    def remove_dead_nodes(self) -> None:
        """Remove the nodes that no output depends on."""
        live_tensors = set(self.outputs)
        live_nodes = []
        for node in reversed(self.nodes):
            if live_tensors.intersection(node.outputs):
                live_tensors.update(node.inputs)
                live_nodes.append(node)
        self.nodes = live_nodes[::-1]

    def add_constant(self, value: Array) -> str:
        """Add a constant tensor and return its name."""
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def add_node(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        """Append a node and return its output's name. An array input becomes a constant."""
        names = [item if isinstance(item, str) else self.add_constant(item) for item in inputs]
        self.nodes.append(Node(op, names, [f"n{len(self.nodes)}"], attributes))
        return self.nodes[-1].output

    def find_nodes(self, op: str) -> list[Node]:
        """Return the nodes of type `op`."""
        return [node for node in self.nodes if node.op == op]

    def get_variable_inputs(self, node: Node) -> list[str]:
        """Return the node's inputs that are not constants."""
        return [name for name in node.inputs if name and name not in self.constants]

    def get_producers(self) -> dict[str, Node]:
        """Map each computed tensor to the node that writes it."""
        return {name: node for node in self.nodes for name in node.outputs}

    def get_consumers(self) -> dict[str, list[Node]]:
        """Map each tensor to the nodes that read it. A model output has an "Output" consumer."""
        consumers = defaultdict(list)
        for node in [*self.nodes, Node("Output", self.outputs, [""])]:
            for name in self.get_variable_inputs(node):
                consumers[name].append(node)
        return consumers

    def get_weights(self, conv: Node) -> tuple[Array, Array]:
        """Return a convolution's kernel and bias."""
        kernel = self.constants[conv.inputs[1]]
        has_bias = len(conv.inputs) > 2
        return kernel, self.constants[conv.inputs[2]] if has_bias else np.zeros(len(kernel))

    def set_weights(self, conv: Node, kernel: Array, bias: Array) -> None:
        """Store a kernel and bias as new constants, because nodes may share the old ones."""
        conv.inputs[1:] = [self.add_constant(array.astype(np.float32)) for array in (kernel, bias)]

    def serialize(self, output_names: Sequence[str] | None = None) -> bytes:
        """Return an ONNX file whose outputs are `output_names`, by default `outputs`."""
        declared_outputs = {value.name: value for value in self.source.graph.output}
        input_names = dict.fromkeys(name for node in self.nodes for name in node.inputs)
        graph = helper.make_graph(
            nodes=[helper.make_node(n.op, n.inputs, n.outputs, **n.attributes) for n in self.nodes],
            name="tellapart",
            inputs=self.source.graph.input,
            outputs=[
                declared_outputs.get(name) or onnx.ValueInfoProto(name=name)
                for name in output_names or self.outputs
            ],
            initializer=[
                numpy_helper.from_array(self.constants[name], name)
                for name in input_names
                if name in self.constants
            ],
        )
        model = helper.make_model(
            graph, opset_imports=self.source.opset_import, ir_version=self.source.ir_version
        )
        helper.set_model_props(model, self.metadata)
        content: bytes = model.SerializeToString()
        return content

    def create_runner(self, names: Sequence[str] = ()) -> Callable[[Pixels], dict[str, Array]]:
        """Return a function from one resized image to the tensors `names`, by default all."""
        names = list(names or self.get_producers())
        session = create_session(self.serialize(names))

        def run_graph(pixels: Pixels) -> dict[str, Array]:
            inputs = {INPUT_NAME: pixels[None]}
            return dict(zip(names, session.run(names, inputs), strict=True)) | inputs

        return run_graph

    def compute_example_tensors(self) -> dict[str, Array]:
        """Compute every tensor for one black image, to obtain its shape and dtype."""
        return self.create_runner()(np.zeros((self.image_size, self.image_size, 3), np.uint8))

    def find_static_tensors(self) -> set[str]:
        """Return the constants, and the tensors that depend only on constants and shapes."""
        static_tensors = set(self.constants)
        for node in self.nodes:
            if node.op == "Shape" or static_tensors.issuperset(self.get_variable_inputs(node)):
                static_tensors.update(node.outputs)
        return static_tensors
