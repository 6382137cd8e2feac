//! From a traced graph to an ONNX graph. A model must keep the batch in the first dimension of every
//! tensor, alone or merged with others: that dimension is always free.

mod layers;
mod proto;
mod shapes;
mod values;

use std::collections::HashMap;

use prost::Message;

use crate::ExportError;
use crate::trace::{Node, Trace, Value};
use proto::{Attribute, BOOL, Dimension, FLOAT, INT64};

/// How reshapes are translated.
#[derive(Clone, Copy, PartialEq)]
enum ShapeMode {
    /// Every dimension but the first is a constant.
    Fixed,
    /// Dimensions are read from the input at run time.
    Dynamic,
}

/// A graph in which only the batch size is free.
pub(crate) fn translate_fixed(trace: &Trace) -> Result<proto::Graph, ExportError> {
    let mut graph = translate_nodes(trace, ShapeMode::Fixed)?;
    declare_interface(&mut graph, [trace; 2]);
    Ok(graph)
}

/// A graph in which the height and width are free too, from traces that differ in both. It is
/// `None` if their translations differ, which means that a size was traced as a constant.
pub(crate) fn translate_resizable(
    first: &Trace,
    second: &Trace,
) -> Result<Option<proto::Graph>, ExportError> {
    let mut graph = translate_nodes(first, ShapeMode::Dynamic)?;
    if graph.encode_to_vec() != translate_nodes(second, ShapeMode::Dynamic)?.encode_to_vec() {
        return Ok(None);
    }
    declare_interface(&mut graph, [first, second]);
    Ok(Some(graph))
}

/// Declares the input and the output. A dimension is free if it differs between the `traces`.
fn declare_interface(graph: &mut proto::Graph, traces: [&Trace; 2]) {
    let declare = |name, [first, second]: [&[i64]; 2], axis_names: &[&str]| {
        let dimensions = (0..first.len()).map(|axis| match axis {
            0 => Dimension::free("batch"),
            _ if first[axis] == second[axis] => Dimension::fixed(first[axis]),
            _ => Dimension::free(axis_names.get(axis).unwrap_or(&"")),
        });
        proto::ValueInfo::new(name, dimensions.collect())
    };
    let input_sizes = traces.map(|trace| &trace.graph.input.sizes[..]);
    let output_sizes = traces.map(|trace| {
        let mut values = trace.graph.nodes.iter().flat_map(|node| &node.outputs);
        &values
            .find(|value| value.id == trace.graph.output)
            .expect("a node produces the output")
            .sizes[..]
    });
    graph.input.push(declare("images", input_sizes, &["batch", "channels", "height", "width"]));
    graph.output.push(declare("results", output_sizes, &["batch", "cells"]));
}

/// The bytes of an ONNX file with `graph`, and `metadata` as its property `passant`.
pub(crate) fn encode_model(graph: proto::Graph, name: &str, metadata: String) -> Vec<u8> {
    let model = proto::Model {
        ir_version: 8,
        producer_name: "passant".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: proto::Graph { name: name.into(), ..graph },
        opset_import: proto::Opset { domain: String::new(), version: 17 },
        metadata_props: proto::Property { key: "passant".into(), value: metadata },
    };
    model.encode_to_vec()
}

fn translate_nodes(trace: &Trace, shape_mode: ShapeMode) -> Result<proto::Graph, ExportError> {
    let source = &trace.graph;
    let outputs =
        source.nodes.iter().flat_map(|node| node.outputs.iter().map(move |v| (v, Some(node))));
    let values = outputs.chain([(&source.input, None)]).map(|entry| (entry.0.id, entry)).collect();
    let names = [(source.input.id, "images".into())].into();
    let mut builder = Builder { values, names, graph: proto::Graph::default(), shape_mode };
    for node in &source.nodes {
        for (index, output) in node.outputs.iter().enumerate().filter(|(_, v)| v.kind.is_some()) {
            let mut translator = NodeTranslator { builder: &mut builder, node, output, index };
            let name = match trace.tensors.get(&output.id) {
                Some(tensor) => translator.add_weight(tensor),
                None => translator
                    .translate_layer()
                    .or_else(|| translator.translate_shape_op())
                    .or_else(|| translator.translate_value_op()),
            };
            let name = name.ok_or_else(|| ExportError::Unsupported(node.op.clone()))?;
            builder.names.insert(output.id, name);
        }
    }
    let Builder { mut graph, names, .. } = builder;
    let (input, op_type) = (vec![names[&source.output].clone()], "Identity".into());
    graph.node.push(proto::Node { input, output: "results".into(), op_type, attribute: vec![] });
    Ok(graph)
}

struct Builder<'a> {
    /// Each traced value, and the node that produces it.
    values: HashMap<usize, (&'a Value, Option<&'a Node>)>,
    /// The ONNX name of each traced tensor.
    names: HashMap<usize, String>,
    graph: proto::Graph,
    shape_mode: ShapeMode,
}

/// Translates one output of one node. The argument getters take an index, and return `None` if the
/// argument is absent or of another type.
struct NodeTranslator<'a, 'b> {
    builder: &'b mut Builder<'a>,
    node: &'a Node,
    output: &'a Value,
    index: usize,
}

fn get_data_type(value: &Value) -> Option<i32> {
    match value.kind.as_deref()? {
        // Only the scalars that libtorch wraps in tensors are doubles.
        "Float" | "Double" => Some(FLOAT),
        "Long" => Some(INT64),
        "Bool" => Some(BOOL),
        _ => None,
    }
}

impl<'a> NodeTranslator<'a, '_> {
    fn get_argument(&self, index: usize) -> Option<&'a Value> {
        Some(self.builder.values[self.node.inputs.get(index)?].0)
    }

    /// The node that produces an argument, such as a list.
    fn get_producer_node(&self, index: usize) -> Option<&'a Node> {
        self.builder.values[self.node.inputs.get(index)?].1
    }

    fn get_tensor_name(&self, index: usize) -> Option<String> {
        self.builder.names.get(self.node.inputs.get(index)?).cloned()
    }

    fn get_int(&self, index: usize) -> Option<i64> {
        self.get_argument(index)?.int
    }

    fn get_number(&self, index: usize) -> Option<f64> {
        let value = self.get_argument(index)?;
        value.float_bits.map(f64::from_bits).or(value.int.map(|int| int as f64))
    }

    /// A list of integers, or one.
    fn get_ints(&self, index: usize) -> Option<Vec<i64>> {
        let list = self.get_producer_node(index).filter(|producer| producer.op == "ListConstruct");
        let items =
            list.map(|list| list.inputs.iter().map(|id| self.builder.values[id].0.int).collect());
        items.unwrap_or_else(|| Some(vec![self.get_int(index)?]))
    }

    /// A number for each spatial axis of the output, which may be given as one for all.
    fn get_spatial_ints(&self, index: usize) -> Option<Vec<i64>> {
        Some(self.get_ints(index)?.into_iter().cycle().take(self.output.sizes.len() - 2).collect())
    }

    /// A tensor or a number, as `kind`.
    fn add_operand(&mut self, index: usize, kind: i32) -> Option<String> {
        let Some(name) = self.get_tensor_name(index) else {
            return Some(self.add_scalar(self.get_number(index)?, kind));
        };
        Some(if get_data_type(self.get_argument(index)?)? == kind {
            name
        } else {
            self.add_cast(&name, kind)
        })
    }

    fn add_node(&mut self, op: &str, inputs: &[&str], attribute: Vec<Attribute>) -> String {
        let nodes = &mut self.builder.graph.node;
        let (input, output) =
            (inputs.iter().map(|&name| name.into()).collect(), format!("{op}_{}", nodes.len()));
        nodes.push(proto::Node { input, output: output.clone(), op_type: op.into(), attribute });
        output
    }

    fn add_simple_node(&mut self, op: &str, inputs: &[&str]) -> String {
        self.add_node(op, inputs, Vec::new())
    }

    fn add_cast(&mut self, name: &str, kind: i32) -> String {
        self.add_node("Cast", &[name], vec![proto::int("to", kind.into())])
    }

    /// `op` of a tensor and a constant list, such as a shape or axes.
    fn add_node_with_list(&mut self, op: &str, name: &str, list: &[i64]) -> String {
        let list = self.add_list(list);
        self.add_simple_node(op, &[name, &list])
    }

    fn add_node_with_float(&mut self, op: &str, name: &str, value: f64) -> String {
        let value = self.add_scalar(value, FLOAT);
        self.add_simple_node(op, &[name, &value])
    }

    fn add_constant(&mut self, dims: Vec<i64>, data_type: i32, raw_data: Vec<u8>) -> String {
        let initializers = &mut self.builder.graph.initializer;
        let name = format!("constant_{}", initializers.len());
        initializers.push(proto::Tensor { dims, data_type, name: name.clone(), raw_data });
        name
    }

    fn add_list(&mut self, values: &[i64]) -> String {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        self.add_constant(vec![values.len() as i64], INT64, bytes)
    }

    fn add_scalar(&mut self, value: f64, kind: i32) -> String {
        let bytes = match kind {
            INT64 => (value as i64).to_le_bytes().into(),
            BOOL => vec![u8::from(value != 0.0)],
            _ => (value as f32).to_le_bytes().into(),
        };
        self.add_constant(Vec::new(), kind, bytes)
    }

    fn add_weight(&mut self, tensor: &tch::Tensor) -> Option<String> {
        let kind = get_data_type(self.output)?;
        let stored = if kind == FLOAT { tch::Kind::Float } else { tensor.kind() };
        let tensor = tensor.detach().to_device(tch::Device::Cpu).to_kind(stored).contiguous();
        let mut bytes = vec![0; tensor.numel() * stored.elt_size_in_bytes()];
        tensor.copy_data_u8(&mut bytes, tensor.numel());
        Some(self.add_constant(tensor.size(), kind, bytes))
    }
}
