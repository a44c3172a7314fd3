//! TVM's JSON for a table of constants: read in the layouts before and from 0.22, and written for 0.27.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value as Json, json};
use smol_str::SmolStr;

use crate::ir::relax::Constant;
use crate::ir::{Class, DType};
use crate::tensor::element_count;

pub const KEY: &str = "ir.GenericConst";
/// Up to TVM 0.26.
pub const OLDER_KEY: &str = "relax.expr.Constant";

pub const STRINGS_KEY: &str = "ir.StringImm";

const TENSOR_MAGIC: u64 = 0xDD5E_40F0_96B4_A13F;

/// The list under each key, where that holds nothing but tensors.
pub fn read(text: &str) -> Option<Vec<(String, Option<Vec<Constant>>)>> {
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
    let mut constants = |list: &Json| {
        let entry = |entry: &Json| {
            let entry = node(entry)?;
            let payload = match entry["attrs"].get("data") {
                Some(index) => json["b64ndarrays"].get(position(index)?)?,
                None => &node(entry["data"].get("value").or(entry["data"].get("data"))?)?["data"],
            }
            .as_str()?;
            allowance = allowance.checked_sub(payload.len())?;
            tensor(payload)
        };
        node(list)?["data"].as_array()?.iter().map(entry).collect::<Option<_>>()
    };
    Some(lists.into_iter().map(|(key, list)| (key.into(), constants(list))).collect())
}

/// The strings of a table from 0.27 on, if it has any.
pub fn read_strings(text: &str) -> Option<Vec<String>> {
    // Most tables are large, and have none.
    memchr::memmem::find(text.as_bytes(), STRINGS_KEY.as_bytes())?;
    let json: Json = serde_json::from_str(text).ok()?;
    let data = |index: &Json| json["nodes"].get(position(index)?).map(|node| &node["data"]);
    let entries = data(&json["root_index"])?.as_array()?.as_chunks().0;
    let [_, list] = entries.iter().find(|[key, _]| data(key).is_some_and(|key| key == STRINGS_KEY))?;
    let string = |entry: &Json| Some(data(&data(entry)?["value"])?.as_str()?.to_string());
    data(list)?.as_array()?.iter().map(string).collect()
}

/// A Python string for `tvm.ir.load_json` that holds nothing but these strings.
pub fn strings_literal(strings: &[SmolStr]) -> String {
    let node = |kind: &str, data: Json| json!({"type": kind, "data": data});
    let mut nodes = vec![json!({"type": "None"}), node("ir.StringType", json!({"span": 0}))];
    let mut entries = Vec::new();
    for text in strings {
        nodes.push(node("ffi.String", text.as_str().into()));
        entries.push(nodes.len());
        nodes.push(node(STRINGS_KEY, json!({"span": 0, "ty": 1, "value": nodes.len() - 1})));
    }
    let key = nodes.len();
    nodes.push(node("ffi.String", STRINGS_KEY.into()));
    nodes.push(node("ffi.Array", entries.into()));
    nodes.push(node("ffi.Map", json!([key, key + 1])));
    let table = json!({"root_index": key + 2, "nodes": nodes, "metadata": {"tvm_version": "0.27.0"}});
    format!("\"\"\"{}\"\"\"", table.to_string().replace('\\', "\\\\"))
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
    let rank = Some(u32::from_le_bytes(take(bytes)?) as usize).filter(|rank| *rank <= bytes.len() / 8)?;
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
    let is_whole = length == bytes.len() && element_count(&shape).checked_mul(dtype.bytes())? == length;
    is_whole.then(|| Constant { dtype, shape, bytes: bytes.to_vec(), reference: None })
}

pub fn payload(constant: &Constant) -> String {
    let code = match constant.dtype.class {
        Class::UInt => 1,
        Class::Float => 2,
        Class::BFloat => 4,
        Class::Bool => 6,
        _ => 0,
    };
    // A reserved word, and the first CPU.
    let mut bytes = [TENSOR_MAGIC, 0, 1].map(u64::to_le_bytes).concat();
    bytes.extend((constant.shape.len() as u32).to_le_bytes().into_iter().chain([code, constant.dtype.bits, 1, 0]));
    bytes.extend(constant.shape.iter().chain([&constant.bytes.len()]).flat_map(|size| (*size as u64).to_le_bytes()));
    bytes.extend(&constant.bytes);
    BASE64_STANDARD.encode(bytes)
}

/// A Python string for `tvm.ir.load_json`, with one node on each line. The constants are under [`KEY`].
pub fn literal<'c>(constants: impl IntoIterator<Item = &'c Constant>) -> String {
    let mut nodes = vec![json!({"type": "None"})];
    let mut add = |kind: &str, mut data: Json| {
        if data.is_object() {
            data["span"] = 0.into();
        }
        nodes.push(json!({"type": kind, "data": data}));
        nodes.len() - 1
    };
    let (int64, mut entries) = (add("ir.PrimType", json!({"dtype": "int64"})), Vec::new());
    for constant in constants {
        let size = |size: &usize| {
            let value = add("int", json!(size));
            add("ir.IntImm", json!({"ty": int64, "value": value}))
        };
        let (sizes, ndim) = (constant.shape.iter().map(size).collect(), constant.shape.len());
        let values = add("ffi.Array", sizes);
        let ty = add("relax.ShapeType", json!({"values": values, "ndim": ndim}));
        let shape = add("relax.expr.ShapeExpr", json!({"ty": ty, "values": values}));
        let dtype = add("ir.PrimType", json!({"dtype": constant.dtype.to_string()}));
        let ty = add("relax.TensorType", json!({"shape": shape, "dtype": dtype, "vdevice": 0, "ndim": ndim}));
        let value = add("ffi.Tensor", payload(constant).into());
        entries.push(add(KEY, json!({"ty": ty, "value": value})));
    }
    let entry = [add("ffi.String", KEY.into()), add("ffi.Array", entries.into())];
    let root = add("ffi.Map", json!(entry));
    let nodes: Vec<String> = nodes.iter().map(Json::to_string).collect();
    format!(
        "\"\"\"{{\"root_index\": {root}, \"nodes\": [\n{}\n], \"metadata\": {{\"tvm_version\": \"0.27.0\"}}}}\"\"\"",
        nodes.join(",\n")
    )
}
