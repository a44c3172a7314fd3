//! What the strings that name storage scopes and thread axes mean.

use super::BufferData;
use super::tir::LoopKind;

/// A family of memories. A scope may carry a tag after a dot, as in `shared.dyn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageScope {
    Global,
    /// One for each thread block.
    Shared,
    Warp,
    /// Registers, and the fragments of matrix units.
    Local,
}

impl StorageScope {
    pub fn named(name: &str) -> Option<StorageScope> {
        const MATRIX_UNITS: [&str; 11] = [
            "wmma.matrix_a",
            "wmma.matrix_b",
            "wmma.accumulator",
            "amx.tmm",
            "m16n8k8.matrixA",
            "m16n8k8.matrixB",
            "m16n8k8.matrixC",
            "metal.simdgroup",
            "metal.cooperative_tensor",
            "trn.sbuf",
            "trn.psum",
        ];
        match name {
            _ if name.starts_with("global") || name.starts_with("texture") => Some(StorageScope::Global),
            _ if name.starts_with("shared") => Some(StorageScope::Shared),
            _ if name.starts_with("warp") => Some(StorageScope::Warp),
            _ if name.starts_with("local") => Some(StorageScope::Local),
            _ if MATRIX_UNITS.iter().any(|unit| name.starts_with(unit)) => Some(StorageScope::Local),
            _ => None,
        }
    }
}

impl BufferData {
    /// `None` if TVM has no such scope, or if its name comes from Python code that is not followed.
    pub fn storage_scope(&self) -> Option<StorageScope> {
        StorageScope::named(&self.scope)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadAxis {
    /// `blockIdx` and `clusterCtaIdx`
    Block,
    /// `threadIdx.x`, along which the threads of a warp lie.
    ThreadX,
    /// `threadIdx.y` and `threadIdx.z`
    ThreadYZ,
    /// Threads that the compiler interleaves in one real thread.
    Virtual,
}

impl ThreadAxis {
    pub fn named(tag: &str) -> Option<ThreadAxis> {
        match tag.split_once('.').unwrap_or((tag, "")) {
            ("blockIdx" | "clusterCtaIdx", "x" | "y" | "z") => Some(ThreadAxis::Block),
            ("threadIdx", "x") => Some(ThreadAxis::ThreadX),
            ("threadIdx", "y" | "z") => Some(ThreadAxis::ThreadYZ),
            ("cthread", "") => Some(ThreadAxis::Virtual),
            (family, _) if family.starts_with("vthread") => Some(ThreadAxis::Virtual),
            _ => None,
        }
    }

    /// Whether it counts the real threads of one block.
    pub fn is_thread_idx(self) -> bool {
        matches!(self, ThreadAxis::ThreadX | ThreadAxis::ThreadYZ)
    }
}

impl LoopKind {
    pub fn thread_axis(&self) -> Option<ThreadAxis> {
        if let LoopKind::Thread(tag) = self { ThreadAxis::named(tag) } else { None }
    }

    /// Whether each iteration ends before the next one starts.
    pub fn is_sequential(&self) -> bool {
        matches!(self, LoopKind::Serial | LoopKind::Unrolled)
    }
}
