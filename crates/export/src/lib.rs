#![doc = include_str!("../README.md")]

mod onnx;
mod trace;

pub use passant_nn as nn;

use passant_nn::{Mode, Model};
use serde_json::{Value, json};
use tch::{Kind, Tensor};

use trace::Trace;

/// An error in exporting a model.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// libtorch could not trace the model.
    #[error("the model could not be traced: {0}")]
    Trace(String),
    /// It uses an op, or a form of one, that has no translation.
    #[error("there is no ONNX translation of this use of `{0}`")]
    Unsupported(String),
    /// It declares that it accepts any input size, but its trace has a size as a constant.
    #[error(
        "the traces at the input sizes {0:?} and {1:?} differ, so the export would not take any size"
    )]
    SizeDependent([u32; 2], [u32; 2]),
}

/// The bytes of a file for `torch.jit.load` or `torch::jit::load`.
pub fn torchscript(model: &dyn Model) -> Result<Vec<u8>, ExportError> {
    Ok(trace_at_card_size(model, Mode::Eval)?.torchscript)
}

/// Like [`torchscript`], but the pass is that of training, and gives the raw outputs.
pub fn torchscript_for_training(model: &dyn Model) -> Result<Vec<u8>, ExportError> {
    Ok(trace_at_card_size(model, Mode::Train)?.torchscript)
}

/// The bytes of an ONNX file of opset 17. If the model has a [`Model::get_size_multiple`] that
/// divides its own input size, the height and width can be any multiples of that.
pub fn onnx(model: &dyn Model) -> Result<Vec<u8>, ExportError> {
    let (size, mut metadata) = (get_input_size(model), build_metadata(model));
    let divides_size = |multiple: &u32| size.iter().all(|side| side.is_multiple_of(*multiple));
    let graph = match model.get_size_multiple().filter(divides_size) {
        None => onnx::translate_fixed(&trace_at_card_size(model, Mode::Eval)?)?,
        Some(multiple) => {
            metadata["size_multiple"] = multiple.into();
            let other_size = [size[0] + multiple, size[1] + 2 * multiple];
            let [first, second] =
                [size, other_size].map(|size| trace_model(model, size, Mode::Eval));
            onnx::translate_resizable(&first?, &second?)?
                .ok_or(ExportError::SizeDependent(size, other_size))?
        }
    };
    Ok(onnx::encode_model(graph, &model.card().name, metadata.to_string()))
}

fn build_metadata(model: &dyn Model) -> Value {
    let file = model.to_file();
    let mut metadata = json!(file.card);
    metadata["outputs"] = model.result_names().into();
    metadata["architecture"] = file.architecture.into();
    metadata["spec"] = file.spec;
    metadata
}

/// The height and width in the model's card.
fn get_input_size(model: &dyn Model) -> [u32; 2] {
    let input = model.card().preprocess;
    [input.height, input.width]
}

fn trace_at_card_size(model: &dyn Model, mode: Mode) -> Result<Trace, ExportError> {
    trace_model(model, get_input_size(model), mode)
}

fn trace_model(
    model: &dyn Model,
    [height, width]: [u32; 2],
    mode: Mode,
) -> Result<Trace, ExportError> {
    // A batch of two, since a dimension of size 1 would hide what broadcasts and what does not.
    let sizes = [2, 3, height.into(), width.into()];
    let example = Tensor::ones(sizes, (Kind::Float, model.parameters().device()));
    let metadata = build_metadata(model).to_string();
    trace::trace_forward(model.parameters(), &example, &metadata, &|images| match mode {
        Mode::Eval => model.results(&model.forward(images, mode)),
        Mode::Train => model.forward(images, mode),
    })
}
