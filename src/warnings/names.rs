//! Strings that TVM takes as they come, and only later looks up: storage scopes, thread tags and attribute keys.

use super::{Fault, Focus};
use crate::diagnostic::Rule;
use crate::ir::gpu::{StorageScope, ThreadAxis};
use crate::ir::tir::{PrimFunc, ScopeKind, Stmt, StmtKind};
use crate::ir::{Attrs, Buffer, Origin, PrimKind};
use crate::kernel::launch::{BLOCK_TAGS, THREAD_TAGS};
use crate::text::nearest;

const SCOPES: [&str; 9] = [
    "global",
    "shared",
    "shared.dyn",
    "local",
    "warp",
    "wmma.matrix_a",
    "wmma.matrix_b",
    "wmma.accumulator",
    "metal.simdgroup",
];
const VIRTUAL_TAGS: [&str; 4] = ["vthread", "vthread.x", "vthread.y", "vthread.z"];

/// The keys that TVM's passes look for, on functions, blocks, loops and attribute scopes.
const KEYS: &str = "async_commit_queue_scope async_scope async_wait_inflight_count async_wait_queue_scope auto_copy \
    buffer_dim_align calling_conv compute_scope double_buffer_scope global_symbol hand_threaded layout_free_buffers \
    local_stage meta_schedule.auto_tensorize meta_schedule.auto_tensorize_init meta_schedule.cooperative_fetch \
    meta_schedule.parallel meta_schedule.tiling_structure meta_schedule.unroll_explicit meta_schedule.unroll_implicit \
    meta_schedule.vectorize num_input op_pattern permuted_layout pragma_auto_unroll_max_step pragma_import_c \
    pragma_import_llvm pragma_loop_partition_hint pragma_unroll_explicit reduce_scope schedule_rule \
    software_pipeline_async_stages software_pipeline_order software_pipeline_stage target thread_extent vector_bytes \
    virtual_thread warp_execution";
/// Those that follow `tirx.`, or `tir.` in older versions.
const PREFIXED_KEYS: &str = "is_entry_func is_global_func is_host_func is_scheduled kernel_launch_params \
    launch_bounds_max_blocks_per_cluster launch_bounds_min_blocks_per_sm manifest_shared_memory_local_stage \
    max_registers noalias persistent_kernel";
/// Keys of their own that are one slip away from one of those.
const LOOKALIKES: [&str; 3] = ["num_inputs", "targets", "local_state"];

pub fn check(function: &PrimFunc) -> Vec<Fault> {
    let mut finder = Finder(Vec::new());
    finder.keys(&function.attrs.value, function.attrs.origin);
    function.buffers().for_each(|buffer| finder.buffer(buffer));
    for stmt in &function.body {
        stmt.any(&mut |stmt| {
            finder.stmt(stmt);
            false
        });
    }
    finder.0
}

struct Finder(Vec<Fault>);

impl Finder {
    fn report(&mut self, rule: Rule, origin: Origin, word: &str, problem: String, guess: Option<&str>) {
        let suggestion = guess.map_or(String::new(), |guess| format!("; did you mean `{guess}`?"));
        self.0.push(Fault { focus: Focus::String(word.into()), ..Fault::new(rule, origin, problem + &suggestion) });
    }

    fn stmt(&mut self, stmt: &Stmt) {
        if let Some((tag, _)) = stmt.bound_axis() {
            self.tag(tag, stmt.origin);
        }
        match &stmt.kind {
            StmtKind::Alloc { buffer, .. } => self.buffer(buffer),
            StmtKind::For(inner) => self.keys(&inner.annotations, stmt.origin),
            StmtKind::Scope(scope) if let ScopeKind::Attr { key, .. } = &scope.kind => self.key(key, stmt.origin),
            StmtKind::Block(block) => {
                block.allocs.iter().for_each(|buffer| self.buffer(buffer));
                self.keys(&block.annotations.value, block.annotations.origin);
            }
            StmtKind::Eval(call)
                if let Some(PrimKind::Intrinsic(name, args)) = call.kind()
                    && name == "tvm_storage_sync"
                    && let Some(scope) = args.first().and_then(|scope| scope.as_str()) =>
            {
                self.scope(scope, stmt.origin);
            }
            _ => {}
        }
    }

    fn buffer(&mut self, buffer: &Buffer) {
        self.scope(&buffer.scope, buffer.origin);
    }

    /// Backends bring scopes of their own, so only a near miss is reported.
    fn scope(&mut self, scope: &str, origin: Origin) {
        if StorageScope::named(scope).is_none()
            && let Some(guess) = nearest(&scope.to_lowercase(), SCOPES)
        {
            // The third matrix of a product is spelt like neither of the others.
            let guess = if scope == "wmma.matrix_c" { "wmma.accumulator" } else { guess };
            self.report(
                Rule::MisspeltString,
                origin,
                scope,
                format!("TVM has no storage scope `{scope}`"),
                Some(guess),
            );
        }
    }

    fn tag(&mut self, tag: &str, origin: Origin) {
        let known = BLOCK_TAGS.into_iter().chain(THREAD_TAGS).chain(VIRTUAL_TAGS);
        if ThreadAxis::named(tag).is_none()
            && let Some(guess) = nearest(tag, known)
        {
            self.report(Rule::MisspeltString, origin, tag, format!("TVM has no thread axis `{tag}`"), Some(guess));
        }
    }

    fn keys(&mut self, attrs: &Attrs, origin: Origin) {
        attrs.0.iter().for_each(|(key, _)| self.key(key, origin));
    }

    /// Anyone may add keys, so only one that a single slip makes of TVM's is reported.
    fn key(&mut self, key: &str, origin: Origin) {
        let prefix = ["tirx.", "tir."].into_iter().find(|prefix| key.starts_with(prefix)).unwrap_or("");
        let name = &key[prefix.len()..];
        let known = if prefix.is_empty() { KEYS } else { PREFIXED_KEYS };
        if known.split(' ').any(|own| own == name) || LOOKALIKES.contains(&key) {
            return;
        }
        let is_slip = |own: &&str| own.len().abs_diff(name.len()) <= 1 && strsim::osa_distance(own, name) == 1;
        if let Some(guess) = known.split(' ').find(is_slip) {
            let problem = format!("TVM looks for no attribute `{key}`");
            self.report(Rule::MisspeltString, origin, key, problem, Some(&format!("{prefix}{guess}")));
        }
    }
}
