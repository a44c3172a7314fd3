//! The tests that need code. Those that only need an input and an output are in `tests/fixtures`.

#![allow(clippy::unwrap_used)]

mod arith;
mod assertions;
mod client;
mod command_line;
mod commands;
mod comments;
mod edits;
mod faults;
mod fixes;
mod forms;
mod gate;
mod gpu;
mod grammar;
#[cfg(unix)]
mod hostile;
mod hover;
mod incremental;
mod kernels;
mod language;
mod layers;
mod limits;
mod lowering;
mod manual;
mod models;
mod navigation;
mod nested;
mod notebooks;
mod offers;
mod passes;
mod programs;
mod projects;
mod relay;
mod running;
mod schedules;
mod server;
mod structure;
mod support;
mod syntax;
mod threads;
mod typing;
mod workspace;
