//! The scalar part of TensorBoard's event files: protocol buffers in checksummed records.

use prost::Message;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    value: Option<f32>,
}

/// The first record of a file.
pub(crate) fn encode_header() -> Vec<u8> {
    encode_record(&Event { file_version: Some("brain.Event:2".into()), ..Event::default() })
}

pub(crate) fn encode_scalars(
    wall_time: f64,
    step: i64,
    values: impl Iterator<Item = (String, f32)>,
) -> Vec<u8> {
    let values = values.map(|(tag, value)| Scalar { tag, value: Some(value) }).collect();
    encode_record(&Event { wall_time, step, file_version: None, summary: Some(Summary { values }) })
}

fn encode_record(event: &Event) -> Vec<u8> {
    let compute_masked_crc =
        |bytes| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes();
    let body = event.encode_to_vec();
    let length = (body.len() as u64).to_le_bytes();
    [length.as_slice(), &compute_masked_crc(&length), &body, &compute_masked_crc(&body)].concat()
}
