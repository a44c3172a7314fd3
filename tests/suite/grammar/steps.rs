//! Schedule steps with random arguments.
//!
//! A step is a line of a script, in which a loop or block is given by a label such as `"loop j #2"`: the second loop
//! of that name in the text.

use std::fmt;

use fastrand::Rng;
use tvmscript_analyzer::internals::frontend::script::{self, Driver};
use tvmscript_analyzer::internals::ir::Buffer;
use tvmscript_analyzer::internals::ir::invocation::{Datum, Invocation};
use tvmscript_analyzer::internals::ir::tir::{AxisKind, PrimFunc, Stmt};
use tvmscript_analyzer::internals::schedule::{Path, Schedule};
use tvmscript_analyzer::internals::text::TextRange;

use super::expand::{chance, pick};

/// A loop or a block.
pub struct Place {
    label: String,
    stmt: Stmt,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?}", self.label)
    }
}

impl Place {
    fn is_loop(&self) -> bool {
        self.stmt.as_loop().is_some()
    }

    fn is_block(&self) -> bool {
        self.stmt.as_block().is_some_and(|block| block.name != "root")
    }

    fn holds(&self, other: &Place) -> bool {
        self.stmt.children().any(|child| child.any(&mut |inner| inner.is(&other.stmt)))
    }

    fn reduces(&self) -> bool {
        self.stmt.as_block().is_some_and(|block| block.axes.iter().any(|axis| axis.kind == AxisKind::Reduce))
    }

    fn axis_count(&self) -> usize {
        self.stmt.as_block().map_or(0, |block| block.axes.len())
    }

    /// The buffers of its regions, for the role `"read"` or `"write"`.
    fn buffers(&self, role: &str) -> Vec<&Buffer> {
        let Some(block) = self.stmt.as_block() else { return Vec::new() };
        let regions = if role == "read" { &block.reads } else { &block.writes };
        regions.iter().flat_map(|regions| &regions.value).map(|region| &region.buffer).collect()
    }

    fn feeds(&self, other: &Place) -> bool {
        self.buffers("write").iter().any(|buffer| other.buffers("read").contains(buffer))
    }

    pub fn annotation_keys(&self) -> Vec<String> {
        let of_loop = self.stmt.as_loop().map(|inner| &inner.annotations);
        let annotations = of_loop.or(self.stmt.as_block().map(|block| &block.annotations.value));
        annotations.iter().flat_map(|annotations| &annotations.0).map(|(key, _)| key.to_string()).collect()
    }
}

/// In the order of the text.
pub fn places(kernel: &PrimFunc) -> Vec<Place> {
    let mut places = Vec::new();
    let mut names = Vec::new();
    let mut note = |stmt: &Stmt| {
        let name = match (stmt.as_loop(), stmt.as_block()) {
            (Some(inner), _) => format!("loop {}", inner.var.name),
            (_, Some(block)) => format!("block {}", block.name),
            _ => return false,
        };
        let namesakes = names.iter().filter(|earlier| **earlier == name).count();
        let label = if namesakes == 0 { name.clone() } else { format!("{name} #{}", namesakes + 1) };
        names.push(name);
        places.push(Place { label, stmt: stmt.clone() });
        false
    };
    for stmt in &kernel.body {
        stmt.any(&mut note);
    }
    places
}

/// Draws the arguments of steps on one kernel. They are mostly plausible, and now and then anything.
pub struct Chooser<'a> {
    pub random: &'a mut Rng,
    pub kernel: &'a PrimFunc,
    pub places: &'a [Place],
}

impl<'a> Chooser<'a> {
    /// There is none if the kernel has nothing to apply the primitive to.
    pub fn step(&mut self, primitive: &str) -> Option<String> {
        let arguments = match primitive {
            "parallel" | "vectorize" | "unroll" => self.any(Place::is_loop)?.to_string(),
            "bind" => {
                let thread = self.pick(&["blockIdx.x", "blockIdx.y", "threadIdx.x", "vthread.x"]);
                format!("{}, {thread:?}", self.any(Place::is_loop)?)
            }
            "split" => {
                let factors = self.pick(&["None, 2", "None, 3", "None, 5", "2, None", "3, None", "2, None, 2", "3, 3"]);
                format!("{}, [{factors}], preserve_unit_iters={}", self.any(Place::is_loop)?, self.flag())
            }
            "loop_partition" => {
                let factors = self.pick(&["1, None", "2, None", "None, 1", "3, None", "1, 2", "1, None, 1"]);
                format!("{}, [{factors}]", self.any(Place::is_loop)?)
            }
            "tile" => format!("{}, [{}, {}]", listed(self.chain(2)?), self.random.u32(1..4), self.random.u32(2..5)),
            "fuse" => {
                let count = self.pick(&[2, 2, 3]);
                format!("{}, preserve_unit_iters={}", listed(self.chain(count)?), self.flag())
            }
            "reorder" => self.reorder()?,
            "merge" => listed(self.apart(Place::is_loop)?),
            "blockize" if chance(self.random, 25) => format!("[{}]", listed(self.apart(Place::is_block)?)),
            "blockize" => format!("{}, preserve_unit_iters={}", self.any(Place::is_loop)?, self.flag()),
            "add_unit_loop" => self.any(|place| place.is_loop() || place.is_block())?.to_string(),
            "annotate" => format!("{}, \"mark{}\", 1", self.any(|_| true)?, self.random.u32(..100)),
            "unannotate" => {
                let place = self.any(|place| !place.annotation_keys().is_empty())?;
                format!("{place}, {:?}", self.pick(&place.annotation_keys()))
            }
            "compute_inline" | "reverse_compute_inline" => self.any(Place::is_block)?.to_string(),
            "compute_at" => self.relocation(|moved, other| moved.feeds(other))?,
            "reverse_compute_at" => self.relocation(|moved, other| other.feeds(moved))?,
            "decompose_reduction" => {
                let block = self.any(Place::reduces)?;
                format!("{block}, {}", self.loop_around(block)?)
            }
            "rfactor" => {
                let block = self.any(Place::reduces)?;
                format!("{}, {}", self.loop_around(block)?, self.random.i32(-1..2))
            }
            "cache_read" => self.cache("read")?,
            "cache_write" => self.cache("write")?,
            "set_scope" => {
                let (block, index, _) = self.region("write")?;
                format!("{block}, {index}, {:?}", self.scope())
            }
            "storage_align" => {
                let (block, index, _) = self.region("write")?;
                format!("{block}, {index}, 0, {}, {}", self.random.u32(2..9), self.random.u32(..2))
            }
            "reindex" => {
                let role = self.pick(&["read", "write"]);
                let (block, index, _) = self.region(role)?;
                format!("{block}, ({role:?}, {index})")
            }
            "transform_layout" => self.layout()?,
            "transform_block_layout" => {
                let block = self.any(|place| place.axis_count() > 0)?;
                format!("{block}, {}", self.index_map(block.axis_count())?)
            }
            "reorder_block_iter_var" => {
                let block = self.any(|place| place.axis_count() > 1)?;
                let mut order: Vec<usize> = (0..block.axis_count()).collect();
                self.random.shuffle(&mut order);
                format!("{block}, {order:?}")
            }
            "pad_einsum" => {
                let block = self.any(|place| place.axis_count() > 0)?;
                let multiples: Vec<u32> = (0..block.axis_count()).map(|_| self.pick(&[1, 2, 3, 4])).collect();
                format!("{block}, {multiples:?}")
            }
            _ => panic!("the grammar has no arguments for `{primitive}`"),
        };
        Some(format!("sch.{primitive}({arguments})"))
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        pick(self.random, choices)
    }

    fn flag(&mut self) -> &'static str {
        self.pick(&["True", "False"])
    }

    fn scope(&mut self) -> &'static str {
        self.pick(&["global", "shared", "local"])
    }

    fn any(&mut self, test: impl Fn(&Place) -> bool) -> Option<&'a Place> {
        let places: Vec<&Place> = self.places.iter().filter(|place| test(place)).collect();
        self.random.choice(places)
    }

    fn loop_around(&mut self, inner: &Place) -> Option<&'a Place> {
        self.any(|place| place.is_loop() && place.holds(inner))
    }

    /// Some loop and all those around it, outermost first.
    fn nest(&mut self, least: usize) -> Option<Vec<&'a Place>> {
        let loops = || self.places.iter().filter(|place| place.is_loop());
        let down_to = |inner: &'a Place| loops().filter(|outer| outer.holds(inner)).chain([inner]).collect();
        let nests: Vec<Vec<&Place>> = loops().map(down_to).filter(|nest: &Vec<_>| nest.len() >= least).collect();
        self.random.choice(nests)
    }

    /// Loops of which each is the next inside the one before.
    fn chain(&mut self, count: usize) -> Option<Vec<&'a Place>> {
        let mut nest = self.nest(count)?;
        Some(nest.split_off(nest.len() - count))
    }

    /// Two or three places of which none holds another.
    fn apart(&mut self, test: fn(&Place) -> bool) -> Option<Vec<&'a Place>> {
        let first = self.any(test)?;
        let depth = |inner: &Place| self.places.iter().filter(|outer| outer.holds(inner)).count();
        let mut peers: Vec<&Place> =
            self.places.iter().filter(|place| test(place) && depth(place) == depth(first)).collect();
        if chance(self.random, 25) {
            self.random.shuffle(&mut peers);
        }
        let count = self.pick(&[2, 2, 2, 3]);
        self.random.choice(peers.windows(count)).map(<[_]>::to_vec)
    }

    fn reorder(&mut self) -> Option<String> {
        let mut loops = self.nest(2)?;
        self.random.shuffle(&mut loops);
        loops.truncate(self.random.usize(2..=4));
        Some(listed(loops))
    }

    /// A block, and mostly a loop around one of its partners.
    fn relocation(&mut self, is_partner: fn(&Place, &Place) -> bool) -> Option<String> {
        let moved = self.any(Place::is_block)?;
        let is_arbitrary = chance(self.random, 10);
        let other = self.any(|other| {
            other.is_block() && !other.stmt.is(&moved.stmt) && (is_arbitrary || is_partner(moved, other))
        })?;
        let target = self.loop_around(other)?;
        let index = self.pick(&[-1, -1, -1, -2, -2, 0, 1]);
        Some(format!("{moved}, {target}, preserve_unit_loops={}, index={index}", self.flag()))
    }

    /// A block, with the index and the buffer of one of its regions.
    fn region(&mut self, role: &str) -> Option<(&'a Place, usize, &'a Buffer)> {
        let block = self.any(Place::is_block)?;
        let (index, buffer) = self.random.choice(block.buffers(role).into_iter().enumerate())?;
        Some((block, index, buffer))
    }

    fn cache(&mut self, role: &str) -> Option<String> {
        let (block, index, buffer) = self.region(role)?;
        let arguments = format!("{block}, {index}, {:?}", self.scope());
        if chance(self.random, 65) {
            return Some(arguments);
        }
        let readers = self.places.iter().filter(|place| place.is_block() && place.buffers("read").contains(&buffer));
        let consumers = readers.filter(|_| chance(self.random, 65)).collect();
        Some(format!("{arguments}, consumer_blocks=[{}]", listed(consumers)))
    }

    fn layout(&mut self) -> Option<String> {
        let role = self.pick(&["read", "write"]);
        let (block, index, buffer) = self.region(role)?;
        // A parameter in another layout makes another function.
        if self.kernel.buffers().any(|parameter| parameter == buffer) {
            return None;
        }
        let map = self.index_map(buffer.dims().len())?;
        Some(format!("{block}, ({role:?}, {index}), {map}, pad_value={}", self.pick(&["None", "0", "-5"])))
    }

    /// Splits, fuses, shifts or reverses one index, and may permute them all.
    fn index_map(&mut self, count: usize) -> Option<String> {
        let params: Vec<String> = (0..count).map(|position| format!("x{position}")).collect();
        let mut results = params.clone();
        let position = self.random.choice(0..count)?;
        let factor = self.random.u32(2..7);
        let index = &params[position];
        let replacement = match self.random.u32(..10) {
            0..3 => vec![format!("{index} // {factor}"), format!("{index} % {factor}")],
            3..5 if position + 1 < count => vec![format!("{index} * {factor} + {}", results.remove(position + 1))],
            5 => vec![format!("{index} + 1")],
            6 => vec![format!("{factor} - {index}")],
            _ => vec![index.clone()],
        };
        results.splice(position..=position, replacement);
        if self.random.bool() {
            self.random.shuffle(&mut results);
        }
        Some(format!("lambda {}: ({},)", params.join(", "), results.join(", ")))
    }
}

fn listed(places: Vec<&Place>) -> String {
    places.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// The schedule after a step, if that is accepted.
pub fn take(schedule: &Schedule, places: &[Place], step: &str) -> Option<Schedule> {
    let mut runner = Runner { schedule: schedule.clone(), places, is_refused: false };
    let finished = script::run(step, &mut runner);
    if runner.is_refused {
        return None;
    }
    finished.unwrap();
    Some(runner.schedule)
}

struct Runner<'a> {
    schedule: Schedule,
    places: &'a [Place],
    is_refused: bool,
}

impl Runner<'_> {
    /// Puts a handle in place of each label.
    fn resolve(&mut self, argument: &mut Datum) {
        if let Datum::List(items) = argument {
            items.iter_mut().for_each(|item| self.resolve(item));
        } else if let Some(text) = argument.as_text()
            && let Some(place) = self.places.iter().find(|place| place.label == *text)
        {
            *argument = handle(&mut self.schedule, &place.stmt);
        }
    }
}

impl Driver for Runner<'_> {
    fn call(&mut self, call: &Invocation, _: TextRange) -> Option<Datum> {
        let mut call = call.clone();
        call.positional.iter_mut().for_each(|argument| self.resolve(argument));
        call.keywords.iter_mut().for_each(|(_, argument)| self.resolve(argument));
        let result = self.schedule.call(&call);
        self.is_refused = result.is_err();
        result.ok()
    }
}

fn handle(schedule: &mut Schedule, wanted: &Stmt) -> Datum {
    let kernel = schedule.kernel(0).unwrap();
    schedule.pick(&Path::all(&kernel, 0, |stmt| stmt.is(wanted))[0])
}
