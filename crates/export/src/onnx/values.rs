//! Element-wise ops and reductions. ONNX does not promote types, so operands are cast.

use super::proto::{BOOL, FLOAT, INT64, float, int, ints};
use super::{NodeTranslator, get_data_type};

const UNARY: [(&str, &str); 8] = [
    ("relu", "Relu"),
    ("sigmoid", "Sigmoid"),
    ("hardswish", "HardSwish"),
    ("exp", "Exp"),
    ("sqrt", "Sqrt"),
    ("abs", "Abs"),
    ("neg", "Neg"),
    ("logical_not", "Not"),
];
const ARITHMETIC: [(&str, &str); 9] = [
    ("add", "Add"),
    ("sub", "Sub"),
    ("mul", "Mul"),
    ("div", "Div"),
    ("remainder", "Mod"),
    ("clamp_min", "Max"),
    ("logical_and", "And"),
    ("logical_or", "Or"),
    ("logical_xor", "Xor"),
];
const COMPARISONS: [(&str, &str); 6] = [
    ("eq", "Equal"),
    ("ne", "Equal"),
    ("gt", "Greater"),
    ("ge", "GreaterOrEqual"),
    ("lt", "Less"),
    ("le", "LessOrEqual"),
];

impl NodeTranslator<'_, '_> {
    pub(super) fn translate_value_op(&mut self) -> Option<String> {
        let (op, kind) = (self.node.op.as_str(), get_data_type(self.output)?);
        let find_onnx_op = |table: &[(&str, &'static str)]| {
            table.iter().find(|entry| entry.0 == op).map(|entry| entry.1)
        };
        if let Some(name) = find_onnx_op(&UNARY) {
            let x = self.add_operand(0, kind)?;
            return Some(self.add_simple_node(name, &[&x]));
        }
        // A third argument is a factor, which must be 1.
        if let Some(name) = find_onnx_op(&ARITHMETIC)
            .filter(|_| self.get_number(2).is_none_or(|alpha| alpha == 1.0))
        {
            return self.add_binary(name, kind);
        }
        if let Some(name) = find_onnx_op(&COMPARISONS) {
            let result = self.add_binary(name, get_data_type(self.get_argument(0)?)?)?;
            return Some(if op == "ne" { self.add_simple_node("Not", &[&result]) } else { result });
        }
        let x = self.get_tensor_name(0)?;
        Some(match op {
            "square" => self.add_simple_node("Mul", &[&x, &x]),
            "hardsigmoid" => self.add_node("HardSigmoid", &[&x], vec![float("alpha", 1.0 / 6.0)]),
            "gelu" => {
                let scaled = self.add_node_with_float("Div", &x, std::f64::consts::SQRT_2);
                let erf = self.add_simple_node("Erf", &[&scaled]);
                let one_plus_erf = self.add_node_with_float("Add", &erf, 1.0);
                let product = self.add_simple_node("Mul", &[&x, &one_plus_erf]);
                self.add_node_with_float("Mul", &product, 0.5)
            }
            "clamp" => {
                let (low, high) = (self.add_operand(1, kind)?, self.add_operand(2, kind)?);
                self.add_simple_node("Clip", &[&x, &low, &high])
            }
            "masked_fill" => {
                let fill = self.add_operand(2, kind)?;
                self.add_simple_node("Where", &[&self.get_tensor_name(1)?, &fill, &x])
            }
            "zeros_like" | "ones_like" | "full_like" => {
                let value = if op == "full_like" {
                    self.get_number(1)?
                } else {
                    (op == "ones_like").into()
                };
                let (value, shape) =
                    (self.add_scalar(value, kind), self.add_simple_node("Shape", &[&x]));
                self.add_simple_node("Expand", &[&value, &shape])
            }
            _ => return self.translate_reduction(&x, kind),
        })
    }

    fn add_binary(&mut self, op: &str, kind: i32) -> Option<String> {
        let (a, b) = (self.add_operand(0, kind)?, self.add_operand(1, kind)?);
        Some(self.add_simple_node(op, &[&a, &b]))
    }

    fn translate_reduction(&mut self, x: &str, kind: i32) -> Option<String> {
        let build_attributes = |translator: &Self, index| {
            Some(vec![
                ints("axes", translator.get_ints(index)?),
                int("keepdims", translator.get_int(index + 1)?),
            ])
        };
        Some(match self.node.op.as_str() {
            "mean" => self.add_node("ReduceMean", &[x], build_attributes(self, 1)?),
            "amax" => self.add_node("ReduceMax", &[x], build_attributes(self, 1)?),
            "norm" if self.get_number(1)? == 2.0 => {
                self.add_node("ReduceL2", &[x], build_attributes(self, 2)?)
            }
            "any" => {
                let floats = self.add_cast(x, FLOAT);
                let largest = self.add_node("ReduceMax", &[&floats], build_attributes(self, 1)?);
                self.add_cast(&largest, BOOL)
            }
            "sum" => {
                let (x, axes) = (self.add_operand(0, kind)?, self.add_list(&self.get_ints(1)?));
                self.add_node("ReduceSum", &[&x, &axes], vec![int("keepdims", self.get_int(2)?)])
            }
            "cumsum" => {
                let (x, axis) = (self.add_operand(0, kind)?, self.add_operand(1, INT64)?);
                self.add_simple_node("CumSum", &[&x, &axis])
            }
            "argmax" => self.add_node(
                "ArgMax",
                &[x],
                vec![int("axis", self.get_int(1)?), int("keepdims", self.get_int(2)?)],
            ),
            _ => return None,
        })
    }
}
