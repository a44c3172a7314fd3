//! Where the names of TVM's Python API have gone.

use super::editor::{Call, Editor, literal};
use crate::dialect::Version;
use crate::syntax::Source;
use crate::syntax::ast::{Expr, Span};
use crate::table;
use crate::text::{TextRange, size};

/// The names in `tvm.tir` that went to `tvm.s_tir`. The rest went to `tvm.tirx`.
const SCHEDULABLE: &str = "schedule tensor_intrin Schedule ScheduleError ScheduleState StmtSRef Trace TensorIntrin \
    MatchBufferRegion SBlock SBlockRealize SBlockScope SBlockDependenceInfo SLayout SBijectiveLayout slayout \
    sbijective_layout analysis.OOBChecker analysis.assert_pure_function analysis.calculate_allocated_bytes \
    analysis.detect_buffer_access_lca analysis.estimate_tir_flops analysis.find_anchor_sblock \
    analysis.get_sblock_access_region analysis.get_sblock_read_write_region analysis.is_pure_function \
    analysis.verify_gpu_code";

const SCHEDULABLE_PASSES: &str = "CompactBufferAllocation ConvertBlocksToOpaque DecorateDeviceScope DefaultGPUSchedule \
    HoistExpression HoistIfThenElse InferFragment InjectDoubleBuffer InjectPTXAsyncCopy InjectPTXLDG32 \
    InjectPermutedLayout InjectSoftwarePipeline InjectVirtualThread InstrumentBoundCheckers InstrumentProfileIntrinsics \
    LiftThreadBinding LoopPartition LowerAutoCopy LowerCrossThreadReduction LowerInitBlock LowerMatchBuffer \
    LowerOpaqueBlock LowerThreadAllreduce ManifestSharedMemoryLocalStage MergeSharedMemoryAllocations \
    PlanAndUpdateBufferAllocationLocation RemoveStoreUndef RemoveWeightLayoutRewriteBlock RenormalizeSplitPattern \
    RewriteUnsafeSelect ThreadSync TransformMmaBufferLayout UnifyThreadBinding UseAssumeToReduceBranches VerifyVTCMLimit";

/// The release from which on, the old start of a path, and the new.
const MOVED: &[(u32, &str, &str)] = &[
    (22, "tvm.nd.array", "tvm.runtime.tensor"),
    (22, "tvm.nd.NDArray", "tvm.runtime.Tensor"),
    (22, "tvm.nd.empty", "tvm.runtime.empty"),
    (22, "tvm.nd.from_dlpack", "tvm.runtime.from_dlpack"),
    (22, "tvm.register_func", "tvm.register_global_func"),
    (24, "tvm.script.tir", "tvm.script.tirx"),
    (24, "tvm.script.parser.tir", "tvm.script.parser.tirx"),
    (24, "tvm.script.ir_builder.tir", "tvm.script.ir_builder.tirx"),
    (24, "tvm.dlight", "tvm.s_tir.dlight"),
    (24, "tvm.meta_schedule", "tvm.s_tir.meta_schedule"),
    (24, "tvm.tir.stmt_functor.renew_defs", "tvm.s_tir.renew_defs"),
    (25, "tvm.tir.transform.Simplify", "tvm.tirx.transform.StmtSimplify"),
    (25, "tvm.tirx.transform.Simplify", "tvm.tirx.transform.StmtSimplify"),
    (27, "tvm.arith", "tvm.sym"),
    (27, "tvm.ir.structural_equal", "tvm_ffi.structural_equal"),
    (27, "tvm.ir.structural_hash", "tvm_ffi.structural_hash"),
    (27, "tvm.ir.VDevice", "tvm.relax.VDevice"),
    (27, "tvm.TVMError", "RuntimeError"),
];

/// Names that changed wherever they stand in a path, or as a method.
const RENAMED: &[(u32, &str, &str)] = &[
    (24, "get_block", "get_sblock"),
    (24, "Block", "SBlock"),
    (24, "BlockRV", "SBlockRV"),
    (24, "BlockRealize", "SBlockRealize"),
    (24, "BlockScope", "SBlockScope"),
    (24, "BlockDependenceInfo", "SBlockDependenceInfo"),
    (24, "find_anchor_block", "find_anchor_sblock"),
    (24, "get_block_access_region", "get_sblock_access_region"),
    (24, "get_block_read_write_region", "get_sblock_read_write_region"),
    (26, "StructInfo", "Type"),
    (26, "TensorStructInfo", "TensorType"),
    (26, "ShapeStructInfo", "ShapeType"),
    (26, "TupleStructInfo", "TupleType"),
    (26, "FuncStructInfo", "FuncType"),
    (26, "ObjectStructInfo", "AnyType"),
    (26, "PrimValue", "prim_value"),
];

/// The release from which on a path is gone.
const REMOVED: &[(u32, &str)] = &[
    (20, "tvm.relay"),
    (20, "tvm.autotvm"),
    (20, "tvm.auto_scheduler"),
    (20, "tvm.te.create_schedule"),
    (20, "tvm.lower"),
    (25, "tvm.testing.CompareBeforeAfter"),
    (26, "tvm.relax.PrimStructInfo"),
];

/// What follows `start` in a path that is it or lies under it.
pub fn under<'p>(path: &'p str, start: &str) -> Option<&'p str> {
    path.strip_prefix(start).filter(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn is_listed(list: &str, path: &str) -> bool {
    list.split(' ').any(|known| under(path, known).is_some())
}

/// The path that a release has for an older one.
pub fn moved(path: &str, to: Version) -> String {
    if under(path, "tvm").is_none() || under(path, "tvm.relay").is_some() {
        return path.into();
    }
    let rename =
        |name| RENAMED.iter().find(|(since, old, _)| to.minor >= *since && *old == name).map_or(name, |entry| entry.2);
    // A Relax block is still a block.
    let is_relax = |name: &str| path.contains(".relax.") && name.starts_with("Block");
    let path =
        path.split('.').map(|name| if is_relax(name) { name } else { rename(name) }).collect::<Vec<_>>().join(".");
    let listed = MOVED
        .iter()
        .find_map(|(since, old, new)| Some(format!("{new}{}", under(&path, old).filter(|_| to.minor >= *since)?)));
    match (listed, under(&path, "tvm.tir").filter(|_| to.minor >= 24)) {
        (Some(new), _) => new,
        (None, Some(rest)) => {
            let name = rest.trim_start_matches('.');
            let is_pass = name.strip_prefix("transform.").is_some_and(|pass| is_listed(SCHEDULABLE_PASSES, pass));
            format!("tvm.{}{rest}", if is_pass || is_listed(SCHEDULABLE, name) { "s_tir" } else { "tirx" })
        }
        (None, None) => path,
    }
}

pub fn removed(path: &str, to: Version) -> Option<String> {
    let (_, gone) = REMOVED.iter().find(|(since, gone)| to.minor >= *since && under(path, gone).is_some())?;
    Some(format!("TVM {to} has no `{gone}`"))
}

impl Editor<'_> {
    /// An attribute of an object whose class is not known. Only names that are TVM's own are converted.
    pub fn method(&mut self, source: &Source, expr: &Expr) {
        let new = match source.token(expr.span.last) {
            _ if !self.imports.has_tvm() => return,
            "get_block" if self.to.sblock => "get_sblock",
            "struct_info" if self.to.ty => "ty",
            "ret_struct_info" if self.to.ty => "ret_ty",
            _ => return,
        };
        self.rename(source, expr, new);
    }

    /// The keys of attributes and of pass options, and the names of dtypes.
    pub fn string(&mut self, source: &Source, expr: &Expr, text: &str) {
        let whole = source.range(Span::of(expr.span.first));
        let range =
            TextRange::at(whole.start() + size(source.text(expr.span).find(text).unwrap_or(0)), size(text.len()));
        let is_key = |name: &&str| self.to.tirx && self.imports.has_tvm() && name.chars().all(crate::text::is_word);
        match text.strip_prefix("tir.").filter(is_key) {
            Some(name) => {
                let namespace = if is_listed(SCHEDULABLE_PASSES, name) { "s_tir" } else { "tirx" };
                let name = if name == "Simplify" && self.to.flagged { "StmtSimplify" } else { name };
                self.replace_key(range, format!("{namespace}.{name}"));
            }
            None if self.has_new_table && text == table::OLDER_KEY => self.replace(range, table::KEY),
            None => self.narrow_float(range, text),
        }
    }

    /// A target with options in the form of a command line, which is no longer read.
    pub fn target(&mut self, call: &Call) {
        const LISTS: [&str; 4] = ["cl-opt", "keys", "libs", "mattr"];
        let is_target = matches!(call.source.token(call.callee.span.last), "Target" | "target" | "vdevice");
        for argument in
            call.arguments.iter().filter(|_| is_target && self.to.strict && self.imports.has_tvm()).collect::<Vec<_>>()
        {
            let Some((kind, options)) = literal(&call.source, &argument.value).and_then(|text| text.split_once(" -"))
            else {
                continue;
            };
            let entry = |option: &str| {
                let (key, value) =
                    option.trim_start_matches('-').split_once('=').unwrap_or((option.trim_start_matches('-'), "1"));
                match value.parse::<i64>() {
                    _ if LISTS.contains(&key) => format!(", {key:?}: {:?}", value.split(',').collect::<Vec<_>>()),
                    Ok(number) => format!(", {key:?}: {number}"),
                    Err(_) => format!(", {key:?}: {value:?}"),
                }
            };
            let range = call.source.range(argument.value.span);
            self.reshaped.push(range.start());
            self.replace(
                range,
                format!("{{\"kind\": {kind:?}{}}}", options.split_whitespace().map(entry).collect::<String>()),
            );
        }
    }

    pub fn narrow_float(&mut self, range: TextRange, name: &str) {
        let renamed = [("e4m3_float8", "float8_e4m3fn"), ("e5m2_float8", "float8_e5m2")];
        let new = renamed.iter().find_map(|(old, new)| Some(format!("{new}{}", name.strip_prefix(old)?)));
        new.filter(|_| self.version.minor >= 20).into_iter().for_each(|new| self.replace_key(range, new));
    }
}
