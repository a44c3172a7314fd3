//! Puts the pieces that `rules.txt` gives together as a pipeline of stages.
//!
//! A buffer's name says what it is, so only those that a kernel mentions are declared.

use fastrand::Rng;

use super::expand::{Expander, chance, pick};

const PARAMETERS: [&str; 10] = ["A", "B", "C", "U", "V", "P", "Q", "F", "G", "H"];
const SCRATCH: [&str; 9] = ["X0", "X1", "X2", "Y0", "Y1", "Y2", "R", "K", "Best"];
const LOOPS: [&str; 3] = ["i", "j", "k"];

pub fn rank(buffer: &str) -> usize {
    if buffer.starts_with(['U', 'V', 'Q', 'H', 'Y', 'R', 'K']) || buffer == "Best" { 1 } else { 2 }
}

pub fn holds_indices(buffer: &str) -> bool {
    matches!(buffer, "P" | "Q")
}

pub fn holds_floats(buffer: &str) -> bool {
    matches!(buffer, "F" | "G" | "H")
}

pub struct Kernel {
    pub text: String,
    pub parameters: Vec<&'static str>,
    /// That of every dimension, unless it is symbolic.
    pub size: Option<usize>,
}

#[derive(Clone, Copy)]
enum Output {
    Matrix,
    Vector,
    /// One that the rule names itself.
    Fixed,
}

#[derive(Clone, Copy)]
struct Form {
    body: &'static str,
    /// Those of the block's axes. Without any, the body brings its own blocks.
    kinds: &'static str,
    output: Output,
}

/// Each with its weight.
const FORMS: [(usize, Form); 11] = [
    (16, Form { body: "$map", kinds: "SS", output: Output::Matrix }),
    (2, Form { body: "$in-place", kinds: "SS", output: Output::Matrix }),
    (3, Form { body: "$vector-map", kinds: "S", output: Output::Vector }),
    (5, Form { body: "$reduction", kinds: "SR", output: Output::Vector }),
    (4, Form { body: "$reduction", kinds: "SSR", output: Output::Matrix }),
    (2, Form { body: "$reduction", kinds: "SRR", output: Output::Vector }),
    (1, Form { body: "$argmax", kinds: "SR", output: Output::Vector }),
    (1, Form { body: "$index-map", kinds: "S", output: Output::Fixed }),
    (1, Form { body: "$float-map", kinds: "SS", output: Output::Fixed }),
    (1, Form { body: "$float-sum", kinds: "SR", output: Output::Fixed }),
    (4, Form { body: "$row-stage", kinds: "", output: Output::Matrix }),
];

pub fn generate(seed: u64) -> Kernel {
    let mut writer = Writer {
        grammar: Expander::new(Rng::with_seed(seed)),
        matrices: vec!["A".into()],
        vectors: vec!["U".into()],
        fills: Vec::new(),
    };
    let size = pick(&mut writer.grammar.random, &[3, 3, 4, 4, 4, 4, 5, 5, 6, 6, 7, 8]);
    let size = if chance(&mut writer.grammar.random, 20) { None } else { Some(size) };
    writer.grammar.set("n", &size.map_or("n".into(), |size| size.to_string()));
    let body = writer.pipeline();
    let parameters: Vec<&str> = PARAMETERS.into_iter().filter(|name| mentions(&body, name)).collect();
    let text = writer.grammar.expand(&function(&parameters, size, &body));
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    Kernel { text: lines.map(|line| format!("{line}\n")).collect(), parameters, size }
}

struct Writer {
    grammar: Expander,
    /// The buffers that hold values so far, oldest first.
    matrices: Vec<String>,
    vectors: Vec<String>,
    /// Loops that set scratch before the first stage.
    fills: Vec<String>,
}

impl Writer {
    fn chance(&mut self, percent: u32) -> bool {
        chance(&mut self.grammar.random, percent)
    }

    fn pipeline(&mut self) -> String {
        let forms: Vec<Form> = FORMS.iter().flat_map(|(weight, form)| vec![*form; *weight]).collect();
        let count = pick(&mut self.grammar.random, &[1, 1, 2, 2, 2, 3, 3, 4]);
        let mut stages = (0..count).peekable();
        let mut nests = Vec::new();
        while let Some(first) = stages.next() {
            let mut group = vec![(first, pick(&mut self.grammar.random, &forms))];
            while let Some(next) = stages.next_if(|_| self.chance(20)) {
                group.push((next, pick(&mut self.grammar.random, &forms)));
            }
            nests.push(self.nest(&group, count - 1));
        }
        [self.fills.join("\n"), nests.join("\n")].join("\n")
    }

    /// Numbered stages that share their outer loops.
    fn nest(&mut self, group: &[(usize, Form)], last: usize) -> String {
        let can_share_two = group.iter().all(|(_, form)| form.kinds.starts_with("SS"));
        let shared = if can_share_two && self.chance(40) { 2 } else { 1 };
        self.grammar.set_any("whole", mostly_last(&self.matrices));
        let mut stages = Vec::new();
        for &(number, form) in group {
            self.grammar.set_any("in", mostly_last(&self.matrices));
            self.grammar.set_any("vector", mostly_last(&self.vectors));
            self.choose_output(form, number, number == last);
            let block = self.block(form, number);
            stages.push((shared..form.kinds.len()).rev().fold(block, |inner, depth| self.in_loop(depth, &inner)));
        }
        // What is read around the shared loops must have been written before them.
        self.grammar.set("in", "$whole");
        self.grammar.set_any("vector", vec!["U".into(), "V".into()]);
        let nest = (0..shared).rev().fold(stages.join("\n"), |inner, depth| self.in_loop(depth, &inner));
        self.grammar.set("inner", &nest);
        // A condition on a literal would be Python's, under which nothing can be edited.
        self.grammar.set("var", "Q[0]");
        self.grammar.expand("$around")
    }

    fn choose_output(&mut self, form: Form, number: usize, is_last: bool) {
        let needs_old_values = form.body == "$in-place";
        let is_scratch = !is_last && self.chance(75);
        let is_filled = is_scratch && (needs_old_values || self.chance(15));
        let is_reused = !is_last && self.chance(10);
        let (written, scratch, parameters, element) = match form.output {
            Output::Matrix => (&mut self.matrices, "X", &["B", "B", "B", "C", "C", "A"][..], "[a, b]"),
            Output::Vector => (&mut self.vectors, "Y", &["V", "V", "V", "U"][..], "[a]"),
            Output::Fixed => return,
        };
        let out = if is_reused {
            pick(&mut self.grammar.random, written)
        } else if is_scratch {
            format!("{scratch}{number}")
        } else {
            pick(&mut self.grammar.random, parameters).to_string()
        };
        if is_filled && !is_reused {
            let axes = "a, b = T.axis.remap(\"SS\", [i, j])";
            let block = format!("with T.sblock(\"clear{number}\"):\n    {axes}\n    {out}{element} = a - 9");
            self.fills.push(format!("for i, j in T.grid($n, $n):\n{}", indented(&block)));
        }
        self.grammar.set("out", &out);
        written.push(out);
    }

    fn in_loop(&mut self, depth: usize, inner: &str) -> String {
        let alias = self.grammar.expand("m$id");
        self.enter(depth);
        self.grammar.set("inner", inner);
        self.grammar.set("alias", &alias);
        self.grammar.set("aliased", &renamed(inner, LOOPS[depth], &alias));
        self.grammar.expand("for $var in $range:\n    $loop-body")
    }

    fn enter(&mut self, depth: usize) {
        self.grammar.set("var", LOOPS[depth]);
        self.grammar.set("outer", if depth == 0 { "0" } else { LOOPS[depth - 1] });
    }

    fn block(&mut self, form: Form, number: usize) -> String {
        let body = self.body(form);
        if form.kinds.is_empty() {
            return body;
        }
        if !has_header_lines(&body) && self.chance(8) {
            let bare = LOOPS.iter().fold(body, |body, var| renamed(&body, &format!("v{var}"), var));
            return if self.chance(50) { bare } else { format!("with T.sblock(\"s{number}\"):\n{}", indented(&bare)) };
        }
        let mut lines = Vec::new();
        for (depth, kind) in form.kinds.chars().enumerate() {
            self.enter(depth);
            let kind = if kind == 'S' { "$spatial" } else { "$reduce" };
            lines.push(self.grammar.expand(&format!("v$var = T.axis.{kind}($n, $binding)")));
        }
        lines.push(self.grammar.expand("$predicate"));
        if self.chance(12) && !body.contains("T.match_buffer") {
            lines.push(self.regions(&body));
        }
        lines.push(self.grammar.expand("$annotation"));
        lines.push(body);
        self.grammar.set("inner", &format!("with T.sblock(\"s{number}\"):\n{}", indented(&lines.join("\n"))));
        self.grammar.expand("$nested")
    }

    fn body(&mut self, form: Form) -> String {
        let (element, neighbour) = match form.output {
            Output::Matrix => ("$out[vi, vj]", "$out[vi, T.max(vj - 1, 0)]"),
            _ => ("$out[vi]", "$out[T.max(vi - 1, 0)]"),
        };
        self.grammar.set("element", element);
        self.grammar.set("neighbour", neighbour);
        self.grammar.set("term", if form.kinds.len() == 3 { "$product-term" } else { "$row-term" });
        self.grammar.set("var", if form.kinds.len() == 1 { "vi" } else { "vj" });
        self.grammar.set("outer", "vi");
        let body = self.grammar.expand(form.body);
        if form.kinds.is_empty() || has_header_lines(&body) {
            return body;
        }
        self.grammar.set("inner", &body);
        self.grammar.expand("$guarded")
    }

    /// `T.reads` and `T.writes`, in which each region is right, too wide, in the wrong place or missing.
    fn regions(&mut self, body: &str) -> String {
        let mut reads = Vec::new();
        let mut writes = Vec::new();
        for Access { buffer, indices, is_write } in accesses(body) {
            let repeated = |range| vec![range; rank(buffer)].join(", ");
            let region = match self.grammar.random.u32(..10) {
                _ if buffer.contains('_') => format!("{buffer}[{indices}]"),
                0 => continue,
                1 => format!("{buffer}[{}]", repeated("vi")),
                2 | 3 => format!("{buffer}[{}]", repeated("0:$n")),
                _ => format!("{buffer}[{indices}]"),
            };
            let regions = if is_write { &mut writes } else { &mut reads };
            if !regions.contains(&region) {
                regions.push(region);
            }
        }
        format!("T.reads({})\nT.writes({})", reads.join(", "), writes.join(", "))
    }
}

/// The signature and the declarations that a body needs, and then the body.
fn function(parameters: &[&str], size: Option<usize>, body: &str) -> String {
    let layout = |buffer: &str| {
        let shape = if rank(buffer) == 1 { "($n,)" } else { "($n, $n)" };
        format!("{shape}, \"{}\"", if holds_floats(buffer) { "float32" } else { "int32" })
    };
    let mut signature = Vec::new();
    let mut lines = Vec::new();
    if size.is_none() {
        lines.push("n = T.int32()".to_string());
    }
    for buffer in parameters {
        if size.is_some() {
            signature.push(format!("{buffer}: T.Buffer({})", layout(buffer)));
        } else {
            signature.push(format!("{buffer}_handle: T.handle"));
            lines.push(format!("{buffer} = T.match_buffer({buffer}_handle, {})", layout(buffer)));
        }
    }
    for buffer in SCRATCH.into_iter().filter(|buffer| mentions(body, buffer)) {
        lines.push(format!("{buffer} = T.sblock_alloc_buffer({})", layout(buffer)));
    }
    let views = [("view", "($n, $n)", ""), ("flat", "($n * $n,)", ""), ("tail", "($n * $n - 1,)", ", elem_offset=1")];
    for buffer in parameters.iter().chain(&SCRATCH) {
        for (suffix, shape, offset) in views {
            let view = format!("{buffer}_{suffix}");
            if body.contains(&view) {
                lines.push(format!("{view} = T.decl_buffer({shape}, \"int32\", data={buffer}.data{offset})"));
            }
        }
    }
    lines.push(body.into());
    format!("@T.prim_func(s_tir=True)\ndef main({}):\n{}", signature.join(", "), indented(&lines.join("\n")))
}

/// Whether some lines of a body must stand directly in a block.
fn has_header_lines(body: &str) -> bool {
    body.contains("T.init") || body.contains("T.match_buffer")
}

/// Choices among which the newest is likely, so that stages form a chain.
fn mostly_last(buffers: &[String]) -> Vec<String> {
    let last = buffers[buffers.len() - 1].clone();
    [buffers.to_vec(), vec![last; buffers.len() * 2]].concat()
}

struct Access<'a> {
    buffer: &'a str,
    indices: &'a str,
    is_write: bool,
}

fn accesses(body: &str) -> Vec<Access<'_>> {
    let access = |(open, _): (usize, &str)| {
        let buffer = body[..open].rsplit(is_separator).next()?;
        let mut closes = body[open..].match_indices(']').map(|(at, _)| open + at);
        let is_balanced = |text: &str| text.matches('[').count() == text.matches(']').count();
        let close = closes.find(|close| is_balanced(&body[open..=*close]))?;
        Some(Access { buffer, indices: &body[open + 1..close], is_write: body[close..].starts_with("] = ") })
    };
    body.match_indices('[').filter_map(access).filter(|access| access.buffer != "let").collect()
}

fn is_separator(letter: char) -> bool {
    !letter.is_alphanumeric() && letter != '_'
}

/// Whether the text uses a buffer, or a view of it.
fn mentions(text: &str, buffer: &str) -> bool {
    text.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == buffer)
}

fn renamed(text: &str, old: &str, new: &str) -> String {
    let rename = |piece: &str| match piece.trim_end_matches(is_separator) == old {
        true => piece.replacen(old, new, 1),
        false => piece.to_string(),
    };
    text.split_inclusive(is_separator).map(rename).collect()
}

fn indented(text: &str) -> String {
    format!("    {}", text.replace('\n', "\n    "))
}
