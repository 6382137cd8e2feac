//! Ops that move values without changing them.

use super::proto::{int, ints, text};
use super::{NodeTranslator, ShapeMode, get_data_type};

impl NodeTranslator<'_, '_> {
    pub(super) fn translate_shape_op(&mut self) -> Option<String> {
        let (op, sizes) = (self.node.op.as_str(), &self.output.sizes);
        match op {
            "cat" | "stack" => return self.translate_concat(),
            "ListUnpack" => return self.translate_unpacked_output(),
            _ => {}
        }
        let x = self.get_tensor_name(0)?;
        Some(match op {
            "contiguous" | "detach" | "alias" | "clone" => x,
            "feature_dropout" if self.get_int(2)? == 0 => x,
            "to" => self.add_operand(0, get_data_type(self.output)?)?,
            "flatten" | "unflatten" | "reshape" | "view" | "unsqueeze" | "squeeze" => {
                match self.builder.shape_mode {
                    ShapeMode::Fixed => {
                        self.add_node_with_list("Reshape", &x, &[&[-1], sizes.get(1..)?].concat())
                    }
                    ShapeMode::Dynamic => self.translate_dynamic_reshape(&x)?,
                }
            }
            "permute" => self.add_node("Transpose", &[&x], vec![ints("perm", self.get_ints(1)?)]),
            "transpose" => {
                let mut order: Vec<_> = (0..sizes.len() as i64).collect();
                let [a, b] = [self.get_int(1)?, self.get_int(2)?]
                    .map(|axis| axis.rem_euclid(order.len() as i64));
                order.swap(a as usize, b as usize);
                self.add_node("Transpose", &[&x], vec![ints("perm", order)])
            }
            "expand" => {
                let sizes: Vec<_> = self.get_ints(1)?.into_iter().map(i64::abs).collect();
                self.add_node_with_list("Expand", &x, &sizes)
            }
            "narrow" => self.add_slice(&x, self.get_int(1)?, self.get_int(2)?, self.get_int(3)?),
            "select" => self.add_select(&x, self.get_int(1)?, self.get_int(2)?),
            "constant_pad_nd" if self.get_argument(0)?.sizes == *sizes => x,
            "constant_pad_nd" if self.get_number(2)? == 0.0 => {
                // libtorch lists both ends from the last axis back; ONNX all starts, then all ends.
                let (pads, rank) = (self.get_ints(1)?, sizes.len());
                let pad =
                    |i: usize| pads.get(2 * (rank - 1 - i % rank) + i / rank).copied().unwrap_or(0);
                self.add_node_with_list("Pad", &x, &(0..2 * rank).map(pad).collect::<Vec<_>>())
            }
            "gather" => self.add_node(
                "GatherElements",
                &[&x, &self.get_tensor_name(2)?],
                vec![int("axis", self.get_int(1)?)],
            ),
            "scatter_add" => {
                let attributes = vec![int("axis", self.get_int(1)?), text("reduction", "add")];
                self.add_node(
                    "ScatterElements",
                    &[&x, &self.get_tensor_name(2)?, &self.get_tensor_name(3)?],
                    attributes,
                )
            }
            _ => return None,
        })
    }

    /// A reshape that takes the dimensions which it does not change from `x` at run time.
    fn translate_dynamic_reshape(&mut self, x: &str) -> Option<String> {
        let rank = self.get_argument(0)?.sizes.len() as i64;
        let get_axis = |index| Some(self.get_int(index)?.rem_euclid(rank));
        // The range of axes that is replaced, and the sizes that replace it.
        let (replaced, new_sizes) = match self.node.op.as_str() {
            "flatten" => (get_axis(1)?..get_axis(2)? + 1, vec![-1]),
            "unflatten" => (get_axis(1)?..get_axis(1)? + 1, self.get_ints(2)?),
            "unsqueeze" => {
                return Some(self.add_node_with_list("Unsqueeze", x, &self.get_ints(1)?));
            }
            "squeeze" => return Some(self.add_node_with_list("Squeeze", x, &self.get_ints(1)?)),
            _ => (0..rank, self.get_ints(1)?),
        };
        // In a Reshape, 0 copies the input's dimension of the same index.
        let mut shape = self.add_list(&[vec![0; replaced.start as usize], new_sizes].concat());
        if replaced.end < rank {
            let trailing = self.add_node("Shape", &[x], vec![int("start", replaced.end)]);
            shape = self.add_node("Concat", &[&shape, &trailing], vec![int("axis", 0)]);
        }
        Some(self.add_simple_node("Reshape", &[x, &shape]))
    }

    fn add_slice(&mut self, x: &str, axis: i64, start: i64, length: i64) -> String {
        let [start, end, axis] = [start, start + length, axis].map(|value| self.add_list(&[value]));
        self.add_simple_node("Slice", &[x, &start, &end, &axis])
    }

    fn add_select(&mut self, x: &str, axis: i64, index: i64) -> String {
        let index = self.add_scalar(index as f64, super::INT64);
        self.add_node("Gather", &[x, &index], vec![int("axis", axis)])
    }

    fn translate_concat(&mut self) -> Option<String> {
        let (axis, mut operands) = (self.get_int(1)?, Vec::new());
        for id in &self.get_producer_node(0)?.inputs {
            let operand = self.builder.names.get(id)?.clone();
            operands.push(if self.node.op == "stack" {
                self.add_node_with_list("Unsqueeze", &operand, &[axis])
            } else {
                operand
            });
        }
        let operands: Vec<_> = operands.iter().map(String::as_str).collect();
        Some(self.add_node("Concat", &operands, vec![int("axis", axis)]))
    }

    /// One of the tensors that `chunk` or `unbind` gives.
    fn translate_unpacked_output(&mut self) -> Option<String> {
        let producer = self.get_producer_node(0)?;
        let source = self.builder.names.get(&producer.inputs[0])?.clone();
        let axis = self.builder.values[producer.inputs.last()?].0.int?;
        let length =
            |chunk: &super::Value| chunk.sizes[axis.rem_euclid(chunk.sizes.len() as i64) as usize];
        match producer.op.as_str() {
            "unbind" => Some(self.add_select(&source, axis, self.index as i64)),
            "chunk" => {
                let start = self.node.outputs[..self.index].iter().map(length).sum();
                Some(self.add_slice(&source, axis, start, length(self.output)))
            }
            _ => None,
        }
    }
}
