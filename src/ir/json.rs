//! Saves a module as JSON, and loads it.
//!
//! Variables and buffers stand once, in a table, each after those that it mentions; everywhere else they are their
//! position in it. The rest is derived from the IR's types, so renaming a field there changes the format.

use std::cell::RefCell;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::var::VarData;
use super::{Buffer, BufferData, DType, Module, Symbol, Var};

const FORMAT: &str = "tvmscript-ir";
pub const VERSION: u64 = 1;

/// Of brackets. The deepest program that can be lowered stays far below it.
const DEEPEST: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it is not a saved TVMScript program")]
    Foreign,
    #[error("it has format version {0}, and this tvmscript reads up to {VERSION}; upgrade it")]
    Newer(u64),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

impl From<serde_json::Error> for LoadError {
    fn from(error: serde_json::Error) -> LoadError {
        LoadError::Damaged(error.to_string())
    }
}

#[derive(Serialize, Deserialize)]
struct File<Part> {
    format: String,
    version: u64,
    tvm: String,
    symbols: Vec<Part>,
    module: Part,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry<V, B> {
    Var(V),
    Buffer(B),
}

thread_local! {
    /// serde hands no state down to a field, so the table of the file being written or read is kept here.
    static TABLE: RefCell<IndexMap<Symbol, Box<RawValue>>> = RefCell::default();
}

/// `tvm` is the release whose spellings the module is printed in.
pub fn save(module: &Module, tvm: &str) -> serde_json::Result<String> {
    let module = to_raw_value(module);
    let symbols = TABLE.take().into_values().collect();
    serde_json::to_string(&File { format: FORMAT.into(), version: VERSION, tvm: tvm.into(), symbols, module: module? })
}

/// The module, and the release that it was saved with.
pub fn load(text: &str) -> Result<(Module, String), LoadError> {
    if nesting(text) > DEEPEST {
        return Err(LoadError::Damaged(format!("it nests more than {DEEPEST} levels deep")));
    }
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    let whole = Value::deserialize(&mut reader)?;
    reader.end()?;
    match (whole["format"].as_str(), whole["version"].as_u64()) {
        (Some(FORMAT), Some(version)) if version > VERSION => return Err(LoadError::Newer(version)),
        (Some(FORMAT), _) => {}
        _ => return Err(LoadError::Foreign),
    }
    let file: File<Value> = serde_json::from_value(whole)?;
    let read = || {
        for entry in file.symbols {
            let symbol = match serde_json::from_value::<Entry<VarData, BufferData>>(entry)? {
                Entry::Var(data) => Symbol::Var(Var::new(data.name, data.ty, data.naming)),
                Entry::Buffer(data) => Symbol::Buffer(data.into()),
            };
            TABLE.with_borrow_mut(|table| table.insert(symbol, Box::default()));
        }
        serde_json::from_value(file.module)
    };
    let module = read();
    TABLE.take();
    Ok((module?, file.tvm))
}

fn nesting(text: &str) -> usize {
    let (mut depth, mut deepest, mut in_string, mut bytes) = (0usize, 0, false, text.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

fn write_symbol<S: Serializer>(symbol: Symbol, entry: Entry<&VarData, &BufferData>, out: S) -> Result<S::Ok, S::Error> {
    let position = match TABLE.with_borrow(|table| table.get_index_of(&symbol)) {
        Some(known) => known,
        None => {
            let entry = to_raw_value(&entry).map_err(ser::Error::custom)?;
            TABLE.with_borrow_mut(|table| table.insert_full(symbol, entry).0)
        }
    };
    position.serialize(out)
}

fn read_symbol<'de, D: Deserializer<'de>, T>(
    input: D,
    what: &str,
    pick: fn(&Symbol) -> Option<T>,
) -> Result<T, D::Error> {
    let position = usize::deserialize(input)?;
    TABLE
        .with_borrow(|table| pick(table.get_index(position)?.0))
        .ok_or_else(|| de::Error::custom(format!("symbol {position} is not a {what} that is defined before its use")))
}

macro_rules! symbols {
    ($($kind:ident $what:literal)*) => {$(
        impl Serialize for $kind {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                write_symbol(Symbol::$kind(self.clone()), Entry::$kind(self), out)
            }
        }

        impl<'de> Deserialize<'de> for $kind {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                read_symbol(input, $what, |symbol| if let Symbol::$kind(found) = symbol { Some(found.clone()) } else { None })
            }
        }
    )*};
}

symbols!(Var "variable" Buffer "buffer");

impl Serialize for DType {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for DType {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let name = String::deserialize(input)?;
        let dtype = if name == DType::UNKNOWN.to_string() { Some(DType::UNKNOWN) } else { DType::parse(&name) };
        dtype.ok_or_else(|| de::Error::custom(format!("{name:?} is not a dtype")))
    }
}

/// A float as text, since JSON has no infinities.
pub(super) mod float {
    use super::*;

    pub fn serialize<S: Serializer>(value: &f64, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!("{value:?}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
        String::deserialize(input)?.parse().map_err(de::Error::custom)
    }
}

pub(super) mod bytes {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(input)?).map_err(de::Error::custom)
    }
}

pub(super) fn constant<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<std::sync::Arc<super::relax::Constant>, D::Error> {
    let constant = super::relax::Constant::deserialize(input)?;
    let size = constant.shape.iter().try_fold(constant.dtype.bytes(), |size, dim| size.checked_mul(*dim));
    let fits = size == Some(constant.bytes.len());
    fits.then(|| constant.into()).ok_or_else(|| de::Error::custom("a constant's data does not fit its shape"))
}
