//! What is said of GPU kernels.

mod facts;
mod faults;
mod fixes;
mod warps;

const PARAMETERS: &str =
    r#"X: T.Buffer((64, 64), "float32"), Y: T.Buffer((64, 64), "float32"), K: T.Buffer((64,), "int32")"#;

/// A file with one kernel, whose body starts on the fourth line. It is TIRx if the body says so.
fn kernel(body: &str) -> String {
    kernel_of(PARAMETERS, body)
}

fn kernel_of(parameters: &str, body: &str) -> String {
    let flag = if body.contains("device_entry") { "" } else { "(s_tir=True)" };
    let lines: String = body.trim_matches('\n').lines().map(|line| format!("    {line}\n")).collect();
    format!("from tvm.script import tirx as T\n@T.prim_func{flag}\ndef main({parameters}):\n{lines}")
}

/// Two blocks of 64 threads, with a shared row, in TIRx.
const TIRX: &str = r#"
T.device_entry()
b = T.cta_id([2])
t = T.thread_id([64])
S = T.alloc_shared((64,), "float32")"#;

/// The same for TVM's default pipeline.
const CLASSIC: &str = r#"
b = T.launch_thread("blockIdx.x", 2)
S = T.alloc_buffer((64,), "float32", scope="shared")
t = T.launch_thread("threadIdx.x", 64)"#;
