//! The primitives that change blocks and buffers, and what several of them share.

pub mod blockize;
pub mod cache_read;
pub mod cache_write;
mod caching;
pub mod compute_at;
pub mod compute_inline;
pub mod decompose_reduction;
mod inlining;
mod moving;
pub mod pad_einsum;
mod padding;
pub mod reindex;
pub mod reorder_block_iter_var;
pub mod reverse_compute_at;
pub mod reverse_compute_inline;
pub mod rfactor;
pub mod set_scope;
pub mod storage_align;
pub mod transform_block_layout;
pub mod transform_layout;
