//! Times each pass in memory, and the interpreter: `cargo bench --bench passes -- [FILE...]`.
//!
//! A file should be a dump with one definition and no errors. Without files it takes `examples/graph.py`.

#![allow(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark prints its results and may panic")]

use std::hint::black_box;
use std::time::Instant;

use tvmscript_analyzer::internals::frontend::script::read_call;
use tvmscript_analyzer::internals::interp::{self, Budget};
use tvmscript_analyzer::internals::ir::Module;
use tvmscript_analyzer::internals::passes;
use tvmscript_analyzer::internals::rewrite::{Step, run_on_module};
use tvmscript_analyzer::internals::workspace::{Analysis, Document, Purpose, Settings};

/// As in the program itself.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 15;

const MATMUL: &str = r#"
@T.prim_func(s_tir=True)
def main(A: T.Buffer((128, 128), "float32"), B: T.Buffer((128, 128), "float32"), C: T.Buffer((128, 128), "float32")):
    for i, j, k in T.grid(128, 128, 128):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"#;

fn lowered(text: &str) -> Module {
    Analysis::new(Document::new(text).unwrap(), Settings::default(), Purpose::Batch, None).definitions[0].module()
}

/// In milliseconds, freeing the result included.
fn median<T>(work: impl Fn() -> T) -> f64 {
    let time = |_| {
        let start = Instant::now();
        drop(black_box(work()));
        start.elapsed().as_secs_f64() * 1e3
    };
    let mut times: Vec<f64> = (0..RUNS).map(time).collect();
    times.sort_by(f64::total_cmp);
    times[RUNS / 2]
}

fn time_passes(path: &str) {
    let module = lowered(&std::fs::read_to_string(path).unwrap());
    println!("{path:<28}{:>10}{:>10}", "run", "offer");
    let mut offers = 0.0;
    for pass in passes::ALL {
        let call = read_call(match pass.name {
            "BindSymbolicVars" => "BindSymbolicVars({'seq': 16})",
            "ConvertLayout" => "ConvertLayout({'relax.nn.conv2d': ['NHWC', 'OHWI']})",
            name => name,
        })
        .unwrap();
        let slowest = module
            .functions
            .iter()
            .rev()
            .take(3)
            .map(|function| median(|| (pass.offer)(&module, function)))
            .fold(0.0, f64::max);
        offers += slowest;
        let run = pass
            .run(&module, &call)
            .map_or("refused".into(), |_| format!("{:.2}", median(|| pass.run(&module, &call))));
        println!("{:<28}{run:>10}{slowest:>10.3}", pass.name);
    }
    let fusion =
        ["LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"].map(|name| Step::Pass(read_call(name).unwrap()));
    println!("{:<28}{:>10.2}", "LegalizeOps to FuseTIR", median(|| run_on_module(module.clone(), &fusion)));
    println!("{:<38}{offers:>10.3}\n", "all offers");
}

fn main() {
    let paths: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    println!("Medians of {RUNS} runs, in milliseconds.\n");
    match &paths[..] {
        [] => time_passes("examples/graph.py"),
        _ => paths.iter().for_each(|path| time_passes(path)),
    }
    let module = lowered(MATMUL);
    let inputs = interp::seeded_inputs(&module, &module.functions[0], 0).unwrap();
    let time = median(|| interp::run(&module, &module.functions[0], inputs.clone(), &Budget::DEFAULT).unwrap());
    println!("A 128x128x128 float32 matmul in the interpreter: {time:.1}");
}
