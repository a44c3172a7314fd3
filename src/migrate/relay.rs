//! Turns a Relay file into a Relax module.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::Leftover;
use crate::dialect::{Dialect, Version};
use crate::frontend::relay::File;
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Constant, Expr};
use crate::ir::walk::{Node, Walker};
use crate::print::{self, Style};
use crate::text::{TextRange, apply_edits};
use crate::workspace::{Analysis, Document, Purpose, Settings, drop_later};
use crate::{passes, table};

/// Moves the tensors into a table. Scalars stay literals.
struct Tabled(Vec<Arc<Constant>>, rustc_hash::FxHashMap<usize, Expr>);

impl Walker for Tabled {
    fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        let Expr::Const(constant) = expr else { return expr.descend(self) };
        let Tabled(all, known) = self;
        let entry = known.entry(Arc::as_ptr(constant).addr()).or_insert_with(|| {
            let reference =
                (!constant.shape.is_empty()).then(|| format_smolstr!("metadata[{:?}][{}]", table::KEY, all.len()));
            all.extend(reference.is_some().then(|| constant.clone()));
            let bytes = if reference.is_some() { Vec::new() } else { constant.bytes.clone() };
            Expr::Const(Constant { reference, bytes, shape: constant.shape.clone(), dtype: constant.dtype }.into())
        });
        Some(entry.clone())
    }
}

/// The text of a Python file, or everything that stands in its way.
pub fn to_relax(file: &File, to: Version) -> Result<String, Vec<Leftover>> {
    let whole = |reason: String| vec![Leftover { range: TextRange::default(), reason }];
    let errors = file.diagnostics.iter().map(|error| Leftover { range: error.range, reason: error.message.clone() });
    let gaps = file
        .gaps
        .iter()
        .map(|(range, what)| Leftover { range: *range, reason: format!("Relax has no counterpart here for {what}") });
    let mut leftovers: Vec<Leftover> = errors.chain(gaps).collect();
    leftovers.sort_by_key(|leftover| leftover.range.start());
    if !leftovers.is_empty() {
        return Err(leftovers);
    }
    if file.module.functions.is_empty() || to != Dialect::default().release() {
        return Err(whole(format!(
            "only Relay with a function is converted, and only for TVM {}",
            Dialect::default().release()
        )));
    }
    let call = Invocation { name: "ConvertToDataflow".into(), positional: Vec::new(), keywords: Vec::new() };
    let module = passes::lookup(&call.name)
        .and_then(|pass| pass.run(&file.module, &call))
        .map_err(|refusal| whole(refusal.message))?;
    let mut tabled = Tabled(Vec::new(), Default::default());
    let with_table = module.with_functions(module.functions.rewritten(&mut tabled));
    let mut text = print::script(&with_table, &Style { faithful: true, ..Style::canonical(Dialect::default()) });
    drop_later((module, with_table));
    if !tabled.0.is_empty() {
        let header = text.find("\n\n").map_or(0, |end| end + 2);
        text.insert_str(
            header,
            &format!("metadata = tvm.ir.load_json({})\n\n", table::literal(tabled.0.iter().map(|own| &**own))),
        );
    }
    let document = Document::new(&text).map_err(|error| whole(error.to_string()))?;
    let analysis = Analysis::new(document, Settings::default().for_release(to), Purpose::Batch, None);
    let converted = match analysis.diagnostics_with(Vec::new()).into_iter().find(|found| found.is_error()) {
        Some(error) => Err(whole(format!("the Relax for it would have an error: {}", error.message))),
        None => Ok(apply_edits(&text, &super::importable(&analysis))),
    };
    drop_later(analysis);
    converted
}
