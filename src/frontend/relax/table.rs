//! The table of constants that a dump loads with `tvm.ir.load_json`.

use std::sync::{Arc, Mutex, PoisonError};

use smol_str::format_smolstr;

use crate::frontend::value::Value;
use crate::ir::relax::{Constant, Expr};

/// How many decoded tables are kept.
const REMEMBERED: usize = 8;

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
    let list = |(key, constants): (String, Option<Vec<Constant>>)| {
        let value = |(index, constant)| {
            let reference = Some(format_smolstr!("metadata[{key:?}][{index}]"));
            Value::Relax(Expr::Const(Arc::new(Constant { reference, ..constant })))
        };
        let list = constants.map(|constants| Value::List(constants.into_iter().enumerate().map(value).collect()));
        let strings = || {
            let strings = crate::table::read_strings(text).filter(|_| key == crate::table::STRINGS_KEY)?;
            Some(Value::List(strings.into_iter().map(|text| Value::Str(text.into())).collect()))
        };
        (Value::Str(key.as_str().into()), list.or_else(strings).unwrap_or(Value::Unknown(crate::ir::Why::Unmodelled)))
    };
    Some(Value::Dict(crate::table::read(text)?.into_iter().map(list).collect()))
}
