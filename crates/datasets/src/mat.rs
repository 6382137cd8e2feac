//! A reader for the MATLAB v5 files that annotations come in: numbers, text, cells and structs.
//! It trusts no length in the file, and its memory is bounded.

use std::io::Read;
use std::path::Path;

use crate::error::{DataError, Result};

/// RAP v2, the largest annotation file, needs about 150 MB.
const MAX_MEMORY: usize = 400 << 20;
const MAX_DEPTH: usize = 16;

const COMPRESSED: u32 = 15;
const MATRIX: u32 = 14;

/// The cause, without the file's name.
pub(crate) type Parsed<T> = std::result::Result<T, String>;

/// Arrays are column-major.
#[derive(Debug)]
pub(crate) enum Value {
    Numbers {
        rows: usize,
        values: Vec<f32>,
    },
    Text(String),
    /// A cell array, or an array of several structs.
    List(Vec<Value>),
    Struct(Vec<(String, Value)>),
    /// Objects, sparse arrays and the like, which no annotation needs.
    Other,
}

/// Reads a file as a struct of its variables.
pub(crate) fn read(path: &Path) -> Result<Value> {
    parse(&crate::text::read_bytes(path)?).map_err(|cause| DataError::file(path, cause))
}

impl Value {
    pub fn field(&self, name: &str) -> Parsed<&Value> {
        let found = match self {
            Self::Struct(fields) => fields.iter().find(|(key, _)| key == name),
            _ => None,
        };
        found.map(|(_, value)| value).ok_or_else(|| format!("the field `{name}` is missing"))
    }

    /// An element of the list in field `name`.
    pub fn item(&self, name: &str, index: usize) -> Parsed<&Value> {
        let item = match self.field(name)? {
            Self::List(items) => items.get(index),
            single => (index == 0).then_some(single),
        };
        item.ok_or_else(|| format!("`{name}` has no element {}", index + 1))
    }

    pub fn texts(&self, name: &str) -> Parsed<Vec<&str>> {
        let texts = match self.field(name)? {
            Self::List(items) => items.iter().map(Self::text).collect(),
            _ => None,
        };
        texts.ok_or_else(|| format!("`{name}` is not a list of names"))
    }

    fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The vector in field `name`, which must have `count` elements.
    pub fn get_numbers(&self, name: &str, count: usize) -> Parsed<&[f32]> {
        match self.field(name)? {
            Self::Numbers { values, .. } if values.len() == count => Ok(values),
            _ => Err(format!("`{name}` is not a vector of {count} numbers")),
        }
    }

    /// The rows of the matrix in field `name`, which must have `columns` columns.
    pub fn rows(&self, name: &str, columns: usize) -> Parsed<Vec<Vec<f32>>> {
        match self.field(name)? {
            Self::Numbers { rows, values } if columns > 0 && values.len() == rows * columns => {
                Ok((0..*rows)
                    .map(|r| values[r..].iter().step_by(*rows).copied().collect())
                    .collect())
            }
            _ => Err(format!("`{name}` is not a matrix with {columns} columns")),
        }
    }

    /// The 1-based indices in field `name`, as 0-based ones below `count`.
    pub fn indices(&self, name: &str, count: usize) -> Parsed<Vec<usize>> {
        let index = |value: &f32| (*value as usize).checked_sub(1).filter(|&index| index < count);
        let indices = match self.field(name)? {
            Self::Numbers { values, .. } => values.iter().map(index).collect(),
            _ => None,
        };
        indices.ok_or_else(|| format!("`{name}` is not a list of indices from 1 to {count}"))
    }
}

fn parse(bytes: &[u8]) -> Parsed<Value> {
    let mut rest = match (bytes.get(124..128), bytes.get(128..)) {
        (Some(b"\x00\x01IM"), Some(rest)) => rest,
        _ => return Err("not a little-endian MATLAB v5 file (save it with -v7, not -v7.3)".into()),
    };
    let mut parser = Parser { memory_left: MAX_MEMORY };
    let mut variables = Vec::new();
    while !rest.is_empty() {
        let (kind, data) = element(&mut rest)?;
        variables.push(match kind {
            COMPRESSED => {
                let mut inflated = Vec::new();
                let stream = flate2::read::ZlibDecoder::new(data);
                let length = stream.take(parser.memory_left as u64 + 1).read_to_end(&mut inflated);
                parser.spend(length.map_err(|_| damaged())?)?;
                parser.child(&mut inflated.as_slice(), 0)?
            }
            MATRIX => parser.matrix(data, 0)?,
            _ => return Err(damaged()),
        });
    }
    Ok(Value::Struct(variables))
}

fn damaged() -> String {
    "the MATLAB data is damaged or ends early".into()
}

/// Takes one tagged element, its type and its data, off the front of `bytes`.
fn element<'a>(bytes: &mut &'a [u8]) -> Parsed<(u32, &'a [u8])> {
    let tag = bytes.split_off(..8).ok_or_else(damaged)?;
    let word = |at: usize| u32::from_le_bytes([tag[at], tag[at + 1], tag[at + 2], tag[at + 3]]);
    let (kind, packed_length) = (word(0) & 0xFFFF, word(0) as usize >> 16);
    if packed_length > 0 {
        return Ok((kind, tag.get(4..4 + packed_length).ok_or_else(damaged)?));
    }
    let data = bytes.split_off(..word(4) as usize).ok_or_else(damaged)?;
    if kind != COMPRESSED {
        *bytes = bytes.get(data.len().next_multiple_of(8) - data.len()..).unwrap_or_default();
    }
    Ok((kind, data))
}

struct Parser {
    memory_left: usize,
}

impl Parser {
    fn spend(&mut self, bytes: usize) -> Parsed<()> {
        let left = self.memory_left.checked_sub(bytes);
        self.memory_left = left.ok_or("it unpacks to more than the limit of 400 MiB")?;
        Ok(())
    }

    fn child(&mut self, bytes: &mut &[u8], depth: usize) -> Parsed<(String, Value)> {
        match element(bytes)? {
            (MATRIX, data) if depth < MAX_DEPTH => self.matrix(data, depth + 1),
            _ => Err(damaged()),
        }
    }

    fn matrix(&mut self, mut bytes: &[u8], depth: usize) -> Parsed<(String, Value)> {
        self.spend(2 * size_of::<(String, Value)>())?;
        if bytes.is_empty() {
            return Ok((String::new(), Value::Numbers { rows: 0, values: Vec::new() }));
        }
        let class = *element(&mut bytes)?.1.first().ok_or_else(damaged)?;
        let sizes = self.numbers(&mut bytes)?;
        let count = sizes.iter().try_fold(1usize, |count, &size| count.checked_mul(size as usize));
        let (count, rows) =
            count.zip(sizes.first().map(|&rows| rows as usize)).ok_or_else(damaged)?;
        let name = self.text(&mut bytes)?;
        let value = match class {
            1 => {
                let cells = (0..count).map(|_| Ok(self.child(&mut bytes, depth)?.1));
                Value::List(cells.collect::<Parsed<_>>()?)
            }
            2 => self.structs(bytes, count, depth)?,
            4 => Value::Text(self.text(&mut bytes)?),
            6..=15 => match self.numbers(&mut bytes)? {
                values if values.len() == count => Value::Numbers { rows: rows.min(count), values },
                _ => return Err(damaged()),
            },
            _ => Value::Other,
        };
        Ok((name, value))
    }

    fn structs(&mut self, mut bytes: &[u8], count: usize, depth: usize) -> Parsed<Value> {
        let width = *self.numbers(&mut bytes)?.first().ok_or_else(damaged)? as usize;
        let names = element(&mut bytes)?.1;
        if width == 0 || names.is_empty() {
            return Ok(Value::Other);
        }
        let mut items = Vec::new();
        for _ in 0..count {
            self.spend(names.len())?;
            let fields = names.chunks(width).map(|name| {
                let name = String::from_utf8_lossy(name).trim_end_matches('\0').to_owned();
                Ok((name, self.child(&mut bytes, depth)?.1))
            });
            items.push(Value::Struct(fields.collect::<Parsed<_>>()?));
        }
        Ok(if count == 1 { items.remove(0) } else { Value::List(items) })
    }

    fn text(&mut self, bytes: &mut &[u8]) -> Parsed<String> {
        let (kind, data) = element(bytes)?;
        self.spend(data.len())?;
        let encoding = match kind {
            1 | 2 | 16 => encoding_rs::UTF_8,
            4 | 17 => encoding_rs::UTF_16LE,
            _ => return Err(damaged()),
        };
        Ok(encoding.decode_without_bom_handling(data).0.into_owned())
    }

    /// MATLAB stores numbers in the narrowest type that holds them, whatever their class.
    fn numbers(&mut self, bytes: &mut &[u8]) -> Parsed<Vec<f32>> {
        let (kind, data) = element(bytes)?;
        macro_rules! widen {
            ($stored:ty) => {{
                let items = data.as_chunks().0;
                self.spend(items.len() * size_of::<f32>())?;
                items.iter().map(|item| <$stored>::from_le_bytes(*item) as f32).collect()
            }};
        }
        Ok(match kind {
            1 => widen!(i8),
            2 => widen!(u8),
            3 => widen!(i16),
            4 => widen!(u16),
            5 => widen!(i32),
            6 => widen!(u32),
            7 => widen!(f32),
            9 => widen!(f64),
            12 => widen!(i64),
            13 => widen!(u64),
            _ => return Err(damaged()),
        })
    }
}
