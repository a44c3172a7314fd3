//! Traces in TVM's JSON form: `[[[kind, inputs, attributes, outputs], ...], [[index, decision], ...]]`.
//!
//! Among the inputs a bare string names an earlier output, and a string in quotes is text. An index map is written
//! as its `lambda`, where TVM writes its own object graph.

use serde_json::{Value, json};

use super::path::Role;
use super::trace::{Names, Trace, assigned, listed, literal, python, quoted};
use crate::ir::Attr;
use crate::ir::invocation::Datum;

/// An instruction's kind, its call, and the parameters among its inputs and among its attributes. A parameter may
/// have a default; after `...` its items are the rest of the inputs.
type Form = (&'static str, &'static str, &'static str, &'static str);

const FORMS: &[Form] = &[
    ("GetSBlock", "get_sblock", "", "name func_name"),
    ("GetBlock", "get_block", "", "name func_name"),
    ("GetLoops", "get_loops", "block", ""),
    ("GetChildBlocks", "get_child_blocks", "block_or_loop", ""),
    ("GetProducers", "get_producers", "block", ""),
    ("GetConsumers", "get_consumers", "block", ""),
    ("GetOutputBlocks", "get_output_blocks", "scope_block", ""),
    ("EnterPostproc", "enter_postproc", "", ""),
    ("SampleCategorical", "sample_categorical", "", "candidates probs"),
    ("SamplePerfectTile", "sample_perfect_tile", "loop", "n max_innermost_factor=16"),
    ("SamplePartitionedTile", "sample_partitioned_tile", "loop", "n partition_pos=0 innerpart_factor=1"),
    ("SampleComputeLocation", "sample_compute_location", "block", ""),
    ("Split", "split", "loop ...factors", "preserve_unit_iters=true disable_predication=false"),
    ("Fuse", "fuse", "...*loops", "preserve_unit_iters=true"),
    ("Reorder", "reorder", "...*ordered_loops", ""),
    ("Merge", "merge", "...*loops", ""),
    ("LoopPartition", "loop_partition", "loop ...factors", "preserve_unit_iters=true"),
    ("AddUnitLoop", "add_unit_loop", "block_or_loop", ""),
    ("Parallel", "parallel", "loop", ""),
    ("Vectorize", "vectorize", "loop", ""),
    ("Unroll", "unroll", "loop", ""),
    ("Bind", "bind", "loop", "thread_axis"),
    ("Annotate", "annotate", "block_or_loop ann_val", "ann_key"),
    ("Unannotate", "unannotate", "block_or_loop", "ann_key"),
    ("ComputeInline", "compute_inline", "block", ""),
    ("ReverseComputeInline", "reverse_compute_inline", "block", ""),
    ("ComputeAt", "compute_at", "block loop", "preserve_unit_loops=0 index=-1"),
    ("ReverseComputeAt", "reverse_compute_at", "block loop", "preserve_unit_loops=0 index=-1"),
    ("CacheRead", "cache_read", "block consumer_blocks=[]", "read_buffer_index storage_scope"),
    ("CacheWrite", "cache_write", "block consumer_blocks=[]", "write_buffer_index storage_scope"),
    ("ReIndex", "reindex", "block", "buffer"),
    ("DecomposeReduction", "decompose_reduction", "block loop", ""),
    ("RFactor", "rfactor", "loop", "factor_axis"),
    ("Blockize", "blockize", "target", "preserve_unit_iters=true"),
    ("SetScope", "set_scope", "block", "buffer_index storage_scope"),
    ("StorageAlign", "storage_align", "block", "buffer_index axis factor offset"),
    ("TransformLayout", "transform_layout", "block index_map", "buffer pad_value assume_injective_transform=false"),
    ("TransformBlockLayout", "transform_block_layout", "block", "index_map"),
    ("ReorderBlockIterVar", "reorder_block_iter_var", "block new_order", ""),
    ("PadEinsum", "pad_einsum", "block", "padding"),
];

/// The attributes whose strings are Python, and not text.
const CODE: &[&str] = &["index_map", "pad_value", "probs"];

/// Whether a call gives a list, however many items it has.
fn gives_list(step: &str) -> bool {
    step.starts_with("get_") && step.ends_with('s')
        || step.ends_with("_tile")
        || matches!(step, "split" | "loop_partition")
}

fn name_and_default(param: &str) -> (&str, &str) {
    let param = param.trim_start_matches('.');
    param.split_once('=').unwrap_or((param, "null"))
}

impl Trace {
    pub fn json(&self) -> Value {
        let (instructions, names) = self.named();
        let (mut rows, mut decisions) = (Vec::new(), Vec::new());
        for (instruction, outputs) in instructions {
            let args = &instruction.args;
            let Some((kind, _, inputs, attributes)) = FORMS.iter().find(|form| form.1 == args.step) else { continue };
            let values = |params: &str, is_input: bool| -> Vec<Value> {
                let values = |param: &str| match (name_and_default(param), args.get(name_and_default(param).0)) {
                    (("buffer", _), Some(Datum::List(pair))) if let [role, index] = &pair[..] => {
                        vec![json!(index.as_int()), json!(u8::from(role.as_text().is_some_and(|role| role == "write")))]
                    }
                    (_, Some(list)) if param.starts_with("...") => {
                        list.items().iter().map(|item| encode(item, true, &names)).collect()
                    }
                    (_, Some(value)) => vec![encode(value, is_input, &names)],
                    ((_, default), None) => vec![default.parse().unwrap_or_default()],
                };
                params.split_whitespace().flat_map(values).collect()
            };
            decisions.extend(args.get("decision").map(|decision| json!([rows.len(), encode(decision, false, &names)])));
            rows.push(json!([kind, values(inputs, true), values(attributes, false), outputs]));
        }
        json!([rows, decisions])
    }
}

fn encode(value: &Datum, is_input: bool, names: &Names) -> Value {
    match value {
        Datum::List(items) => items.iter().map(|item| encode(item, is_input, names)).collect(),
        Datum::Attr(Attr::Bool(value)) => json!(value),
        Datum::Attr(Attr::Int(value)) => json!(value),
        Datum::Attr(Attr::Float(value)) if value.is_finite() => json!(value),
        Datum::Attr(Attr::Str(text)) if !is_input => json!(text.as_str()),
        other => python(other, names).into(),
    }
}

fn decode(value: &Value, is_code: bool) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(value) => literal(&Attr::Bool(*value)),
        Value::Number(number) => number.to_string(),
        Value::String(code) if is_code => code.replace(['\r', '\n'], " "),
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", listed(items.iter().map(|item| decode(item, is_code)))),
        Value::Object(entries) => {
            format!(
                "{{{}}}",
                listed(entries.iter().map(|(key, value)| format!("{}: {}", quoted(key), decode(value, is_code))))
            )
        }
    }
}

/// The Python script for a trace in JSON, with one line for each instruction.
pub fn script_of_json(text: &str) -> Result<String, String> {
    type Row = (String, Vec<Value>, Vec<Value>, Vec<String>);
    let (rows, decisions): (Vec<Row>, Vec<(usize, Value)>) =
        serde_json::from_str(text).map_err(|error| format!("this is not a trace in JSON: {error}"))?;
    let line = |(index, (kind, inputs, attributes, outputs)): (usize, &Row)| {
        let problem = |what: &str| format!("instruction {} of the trace, `{}`, {what}", index + 1, kind.escape_debug());
        let form = FORMS.iter().find(|form| form.0 == kind).ok_or_else(|| problem("is unknown or not implemented"))?;
        let mut arguments = Vec::new();
        for (params, mut values, is_input) in [(form.2, inputs.iter(), true), (form.3, attributes.iter(), false)] {
            for param in params.split_whitespace() {
                let (name, _) = name_and_default(param);
                let value = if param.starts_with("...") {
                    listed(values.by_ref().map(|item| decode(item, true)))
                } else {
                    // Older versions of TVM have fewer attributes.
                    let Some(value) = values.next() else { break };
                    if name == "index_map" && !value.as_str().is_some_and(|code| code.starts_with("lambda")) {
                        return Err(problem("has an index map that is not a `lambda`; use the trace's Python form"));
                    }
                    decode(value, is_input || CODE.contains(&name))
                };
                arguments.push(match name {
                    _ if name.starts_with('*') => value,
                    _ if param.starts_with("...") => format!("{name}=[{value}]"),
                    "buffer" => {
                        let role = if values.next().is_some_and(|role| role == 1) { Role::Write } else { Role::Read };
                        format!("buffer=({}, {value})", quoted(role.name()))
                    }
                    _ => format!("{name}={value}"),
                });
            }
        }
        let decision = decisions.iter().find(|(at, _)| *at == index);
        arguments.extend(decision.map(|(_, decision)| format!("decision={}", decode(decision, false))));
        Ok(assigned(outputs, gives_list(form.1), format!("sch.{}({})\n", form.1, arguments.join(", "))))
    };
    rows.iter().enumerate().map(line).collect()
}
