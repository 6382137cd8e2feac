//! Convolutions, norms, pooling and attention, in the forms that runtimes can fuse.

use super::NodeTranslator;
use super::proto::{FLOAT, float, int, ints, text};

impl NodeTranslator<'_, '_> {
    pub(super) fn translate_layer(&mut self) -> Option<String> {
        let x = self.get_tensor_name(0)?;
        Some(match self.node.op.as_str() {
            "_convolution" if self.get_int(6)? == 0 => {
                let attributes = vec![
                    ints("kernel_shape", self.get_argument(1)?.sizes[2..].into()),
                    ints("strides", self.get_spatial_ints(3)?),
                    ints("pads", self.get_spatial_ints(4)?.repeat(2)),
                    ints("dilations", self.get_spatial_ints(5)?),
                    int("group", self.get_int(8)?),
                ];
                self.add_node_with_arguments("Conv", &[0, 1, 2], attributes)
            }
            "batch_norm" if self.get_int(5)? == 0 => {
                let epsilon = float("epsilon", self.get_number(7)?);
                self.add_node_with_arguments("BatchNormalization", &[0, 1, 2, 3, 4], vec![epsilon])
            }
            "layer_norm" if self.get_ints(1)?.len() == 1 => {
                let epsilon = float("epsilon", self.get_number(4)?);
                self.add_node_with_arguments("LayerNormalization", &[0, 2, 3], vec![epsilon])
            }
            "linear" => {
                let weight = self.add_simple_node("Transpose", &[&self.get_tensor_name(1)?]);
                let product = self.add_simple_node("MatMul", &[&x, &weight]);
                self.get_tensor_name(2)
                    .map(|bias| self.add_simple_node("Add", &[&product, &bias]))
                    .unwrap_or(product)
            }
            "matmul" => self.add_node_with_arguments("MatMul", &[0, 1], Vec::new()),
            "softmax" => self.add_node("Softmax", &[&x], vec![int("axis", self.get_int(1)?)]),
            "log_softmax" => {
                self.add_node("LogSoftmax", &[&x], vec![int("axis", self.get_int(1)?)])
            }
            "scaled_dot_product_attention" => self.translate_attention(&x)?,
            "adaptive_avg_pool2d" if self.get_spatial_ints(1)? == [1, 1] => {
                self.add_simple_node("GlobalAveragePool", &[&x])
            }
            "max_pool2d" if self.get_spatial_ints(4)? == [1, 1] && self.get_int(5)? == 0 => {
                self.add_pool("MaxPool", &x)?
            }
            "avg_pool2d" if [self.get_int(4)?, self.get_int(5)?] == [0, 0] => {
                self.add_pool("AveragePool", &x)?
            }
            "upsample_nearest2d" => self.translate_nearest_upsample(x)?,
            _ => return None,
        })
    }

    /// Adds an `op` node whose inputs are the arguments at `indices`, omitting absent ones.
    fn add_node_with_arguments(
        &mut self,
        op: &str,
        indices: &[usize],
        attributes: Vec<super::Attribute>,
    ) -> String {
        let names: Vec<_> =
            indices.iter().filter_map(|&index| self.get_tensor_name(index)).collect();
        self.add_node(op, &names.iter().map(String::as_str).collect::<Vec<_>>(), attributes)
    }

    fn add_pool(&mut self, op: &str, x: &str) -> Option<String> {
        let [kernel, strides, pads] = [
            self.get_spatial_ints(1)?,
            self.get_spatial_ints(2)?,
            self.get_spatial_ints(3)?.repeat(2),
        ];
        let attributes =
            vec![ints("kernel_shape", kernel), ints("strides", strides), ints("pads", pads)];
        Some(self.add_node(op, &[x], attributes))
    }

    fn translate_nearest_upsample(&mut self, mut x: String) -> Option<String> {
        let (input_sizes, output_sizes) = (&self.get_argument(0)?.sizes, &self.output.sizes);
        if (2..4).all(|axis| output_sizes[axis] % input_sizes[axis] == 0) {
            let scales =
                output_sizes.iter().zip(input_sizes).flat_map(|(output_sizes, input_sizes)| {
                    ((output_sizes / input_sizes) as f32).to_le_bytes()
                });
            let scales = self.add_constant(vec![4], FLOAT, scales.collect());
            let modes = vec![
                text("coordinate_transformation_mode", "asymmetric"),
                text("nearest_mode", "floor"),
            ];
            return Some(self.add_node("Resize", &[&x, "", &scales], modes));
        }
        // Runtimes round a fractional scale in different ways, so gather explicit source indices.
        for axis in 2..4 {
            let step = input_sizes[axis] as f32 / output_sizes[axis] as f32;
            let source_indices = self.add_list(
                &(0..output_sizes[axis]).map(|i| (i as f32 * step) as i64).collect::<Vec<_>>(),
            );
            x = self.add_node("Gather", &[&x, &source_indices], vec![int("axis", axis as i64)]);
        }
        Some(x)
    }

    fn translate_attention(&mut self, queries: &str) -> Option<String> {
        if self.get_number(4)? != 0.0 || self.get_int(5)? != 0 || self.get_number(6).is_some() {
            return None;
        }
        let keys = self.add_node(
            "Transpose",
            &[&self.get_tensor_name(1)?],
            vec![ints("perm", vec![0, 1, 3, 2])],
        );
        let products = self.add_simple_node("MatMul", &[queries, &keys]);
        let scale = (*self.get_argument(0)?.sizes.last()? as f64).sqrt().recip();
        let mut logits = self.add_node_with_float("Mul", &products, scale);
        if let Some(mask) = self.get_tensor_name(3) {
            let [kept, masked] = [0.0, -1e30].map(|value| self.add_scalar(value, FLOAT));
            let bias = self.add_simple_node("Where", &[&mask, &kept, &masked]);
            logits = self.add_simple_node("Add", &[&logits, &bias]);
        }
        let weights = self.add_node("Softmax", &[&logits], vec![int("axis", -1)]);
        Some(self.add_simple_node("MatMul", &[&weights, &self.get_tensor_name(2)?]))
    }
}
