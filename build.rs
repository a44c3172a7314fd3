//! Compiles the parser that tree-sitter generates from `grammar/relay/grammar.js`.

fn main() {
    println!("cargo::rerun-if-changed=grammar/relay/src/parser.c");
    cc::Build::new().include("grammar/relay/src").file("grammar/relay/src/parser.c").opt_level(2).compile("relay");
}
