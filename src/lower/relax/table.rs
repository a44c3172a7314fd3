//! The table of constants that a dump loads with `tvm.ir.load_json`, in the JSON of TVM before and from 0.22.

use std::sync::{Arc, Mutex, PoisonError};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value as Json;
use smol_str::format_smolstr;

use crate::ir::relax::{Constant, Expr};
use crate::ir::{Class, DType};
use crate::lower::value::Value;
use crate::ops::MAX_RANK;

const TENSOR_MAGIC: u64 = 0xDD5E_40F0_96B4_A13F;

/// How many decoded tables are kept.
const REMEMBERED: usize = 8;

pub fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1usize, |count, size| count.checked_mul(*size))
}

/// The table as a dict of lists of constants. Host code runs again on each keystroke, so results are remembered.
pub fn load(text: &str) -> Option<Value> {
    static RECENT: Mutex<Vec<(u128, Option<Value>)>> = Mutex::new(Vec::new());
    let recent = || RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    let hash = xxhash_rust::xxh3::xxh3_128(text.as_bytes());
    if let Some((_, table)) = recent().iter().find(|(known, _)| *known == hash) {
        return table.clone();
    }
    let table = decode(text);
    let mut recent = recent();
    recent.truncate(REMEMBERED - 1);
    recent.insert(0, (hash, table.clone()));
    table
}

fn decode(text: &str) -> Option<Value> {
    let json: Json = serde_json::from_str(text).ok()?;
    let node = |index: &Json| json["nodes"].get(position(index)?);
    let root = node(json.get("root_index").or(json.get("root"))?)?;
    let data = root["data"].as_array()?;
    let lists: Vec<(&str, &Json)> = match root["keys"].as_array() {
        Some(keys) => keys.iter().zip(data).filter_map(|(key, list)| Some((key.as_str()?, list))).collect(),
        None => {
            data.as_chunks().0.iter().filter_map(|[key, list]| Some((node(key)?["data"].as_str()?, list))).collect()
        }
    };
    // Entries may share a payload, so the text's length alone does not bound what they hold.
    let mut allowance = text.len().saturating_mul(4);
    let mut constants = |key: &str, list: &Json| {
        let entry = |(index, entry): (usize, &Json)| {
            let entry = node(entry)?;
            let payload = match entry["attrs"].get("data") {
                Some(index) => json["b64ndarrays"].get(position(index)?)?,
                None => &node(entry["data"].get("value").or(entry["data"].get("data"))?)?["data"],
            }
            .as_str()?;
            allowance = allowance.checked_sub(payload.len())?;
            let reference = Some(format_smolstr!("metadata[{key:?}][{index}]"));
            Some(Value::Relax(Expr::Const(Arc::new(Constant { reference, ..tensor(payload)? }))))
        };
        node(list)?["data"].as_array()?.iter().enumerate().map(entry).collect::<Option<_>>()
    };
    let entries =
        lists.into_iter().filter_map(|(key, list)| Some((Value::Str(key.into()), Value::List(constants(key, list)?))));
    Some(Value::Dict(entries.collect()))
}

/// The older layout writes some indices as strings.
fn position(index: &Json) -> Option<usize> {
    index.as_u64().or_else(|| index.as_str()?.parse().ok())?.try_into().ok()
}

fn take<const BYTES: usize>(bytes: &mut &[u8]) -> Option<[u8; BYTES]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

/// Reads a serialised tensor, whose stated sizes must match the bytes that are there.
fn tensor(payload: &str) -> Option<Constant> {
    let decoded = BASE64_STANDARD.decode(payload).ok()?;
    let bytes = &mut &decoded[..];
    take(bytes).map(u64::from_le_bytes).filter(|magic| *magic == TENSOR_MAGIC)?;
    // A reserved word and the device.
    take::<16>(bytes)?;
    let rank = Some(u32::from_le_bytes(take(bytes)?) as usize).filter(|rank| *rank <= MAX_RANK)?;
    let dtype = match take(bytes)? {
        [1, 1, 1, 0] | [6, 8, 1, 0] => DType::BOOL,
        [0, bits @ 8..=64, 1, 0] => DType::new(Class::Int, bits),
        [1, bits @ 8..=64, 1, 0] => DType::new(Class::UInt, bits),
        [2, bits @ 8..=64, 1, 0] => DType::new(Class::Float, bits),
        [4, 16, 1, 0] => DType::new(Class::BFloat, 16),
        _ => return None,
    };
    let mut size = || usize::try_from(i64::from_le_bytes(take(bytes)?)).ok();
    let shape = (0..rank).map(|_| size()).collect::<Option<Vec<_>>>()?;
    let length = size()?;
    let is_whole = length == bytes.len() && element_count(&shape)?.checked_mul(dtype.bytes())? == length;
    is_whole.then(|| Constant { dtype, shape, bytes: bytes.to_vec(), reference: None })
}
