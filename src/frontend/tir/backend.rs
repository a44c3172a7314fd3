//! The intrinsics of TVM's backends whose keywords are known, so that a call has one spelling.

use smallvec::SmallVec;

use crate::frontend::args::{Arg, Args};
use crate::frontend::value::Value;

/// Metal's matrix operations, with their parameters. Tiles are 8 by 8 unless the call says otherwise.
const SIMDGROUP: [(&str, &str); 4] = [
    ("metal.make_filled_simdgroup_matrix", "d index value col row"),
    ("metal.simdgroup_load", "d index ptr stride col row transpose_matrix"),
    ("metal.simdgroup_multiply_accumulate", "d index_d a index_a b index_b c index_c"),
    ("metal.simdgroup_store", "d index ptr stride col row transpose_matrix"),
];

/// The arguments of a call in their places, if the callee is known and they fit it.
pub fn in_order<'s>(name: &str, args: &Args<'s>) -> Option<Args<'s>> {
    let unnamed = |arg: &Arg<'s>| Arg { keyword: None, ..arg.clone() };
    let named = |parameter: &str| args.keywords().iter().find(|arg| arg.keyword() == Some(parameter)).map(unnamed);
    let parameters = SIMDGROUP.iter().find(|(known, _)| *known == name)?.1.split(' ').skip(args.positional().len());
    if !args.keywords().iter().all(|arg| parameters.clone().any(|parameter| arg.keyword() == Some(parameter))) {
        return None;
    }
    let mut list: SmallVec<_> = args.positional().into();
    for parameter in parameters {
        let default = match parameter {
            "col" | "row" => Some(Value::Int(8)),
            "transpose_matrix" => Some(Value::Bool(false)),
            _ => None,
        };
        list.push(named(parameter).or(default.map(|value| Arg::new(value, args.call)))?);
    }
    Some(Args { list, ..*args })
}

/// The name of an LLVM intrinsic without the types that an overloaded one ends in, such as `.v8i16`.
pub fn llvm_name(mut name: &str) -> &str {
    let is_type = |part: &str| {
        let lanes = part.strip_prefix("nxv").or(part.strip_prefix('v'));
        let element = lanes.map_or(part, |lanes| lanes.trim_start_matches(|letter: char| letter.is_ascii_digit()));
        ["i", "u", "f", "bf"]
            .iter()
            .any(|class| element.strip_prefix(class).is_some_and(|bits| bits.parse::<u8>().is_ok()))
    };
    // Other targets have intrinsics whose own names end so.
    let is_overloaded = |stem: &str| stem.starts_with("llvm.aarch64.") || stem.matches('.').count() == 1;
    let whole = name;
    while let Some((stem, _)) = name.rsplit_once('.').filter(|(_, last)| is_type(last)) {
        name = stem;
    }
    if is_overloaded(name) { name } else { whole }
}
