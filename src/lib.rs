//! A compiler core for TVMScript, with a language server and a command line on top.
//!
//! ```
//! use tvmscript_analyzer::{Comparison, File};
//!
//! let file = File::open(
//!     r#"
//! from tvm.script import tirx as T
//!
//! @T.prim_func(s_tir=True)
//! def fill(A: T.Buffer((2,), "int32")):
//!     for i in T.unroll(2):
//!         A[i] = i + 5
//! "#,
//! )?;
//! assert!(file.check().is_empty());
//!
//! let before = file.definition("fill")?;
//! let edited = File::open(&before.apply_pass("UnrollLoop")?)?;
//! let after = edited.definition("fill")?;
//! assert!(after.print().contains("A[1] ="));
//! assert_eq!(before.compare(&after), Comparison::Different);
//!
//! let inputs = before.seeded_inputs(0)?;
//! assert_eq!(before.run(inputs.clone())?, after.run(inputs)?);
//! # Ok::<(), tvmscript_analyzer::Error>(())
//! ```

pub use api::{Comparison, Definition, Error, File, Report, STACK_BYTES};
pub use cli::main;
pub use diagnostic::Severity;
pub use ir::DType;
pub use tensor::{Scalar, Tensor};

// In the order of the layers that `docs/architecture.md` describes.
mod text;

mod diagnostic;

mod ir;
mod syntax;

mod arith;
mod dialect;
mod table;
mod tensor;

mod ops;

mod kernel;

mod graph;

mod interp;
mod print;

mod validate;
mod warnings;

mod passes;
mod schedule;

mod frontend;

mod workspace;

mod rewrite;

mod assertions;

mod migrate;

mod api;
mod ide;

mod disk;

mod lsp;

mod cli;

/// What this package's own tests, benchmarks and fuzz targets look into. It may change in any release.
#[doc(hidden)]
pub mod internals {
    macro_rules! expose {
        ($($layer:ident)*) => {$(
            pub mod $layer {
                pub use crate::$layer::*;
            }
        )*};
    }

    expose!(text diagnostic ir syntax arith dialect table tensor ops kernel interp print validate warnings);
    expose!(passes schedule frontend workspace rewrite assertions migrate ide cli);
}
