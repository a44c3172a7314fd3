//! Answers a test's calls into TVM.

use smol_str::SmolStr;

use super::objects::{Object, alone, module_of, symbol, with_attrs};
use super::{Failure, Outcome, Program, Repair, Status};
use crate::diagnostic::Diagnostic;
use crate::frontend::pytest::{Answer, Call, Case, Cause, Stage, Stop};
use crate::frontend::{Env, Made, Value, plain_attr};
use crate::ir::equal::{self, Mismatch, Options, Verdict};
use crate::ir::{Attrs, Module, json};
use crate::schedule::Schedule;
use crate::text::TextRange;
use crate::validate::Code;
use crate::workspace::Analysis;
use crate::{passes, print};

pub struct Tvm<'a> {
    analysis: &'a Analysis,
    goes_on: &'a dyn Fn() -> bool,
    objects: Vec<Object>,
    certainties: usize,
    /// The first error in a definition that the running test uses.
    error: Option<Diagnostic>,
    /// The details of its latest mismatch.
    mismatch: Option<Failure>,
    pub outcomes: Vec<Outcome>,
}

type Done<T = Value> = Result<T, Stop>;

fn unfollowed(call: &Call) -> Stop {
    let name = call.name.rsplit('.').next().unwrap_or(call.name);
    call.stop(Cause::Unfollowed, format!("`{name}` cannot be followed with these arguments"))
}

fn is_set(call: &Call, position: usize, keyword: &str) -> bool {
    call.get(position, keyword).and_then(Value::truth).unwrap_or(false)
}

impl<'a> Tvm<'a> {
    pub fn new(analysis: &'a Analysis, goes_on: &'a dyn Fn() -> bool) -> Tvm<'a> {
        Tvm {
            analysis,
            goes_on,
            objects: Vec::new(),
            certainties: 0,
            error: None,
            mismatch: None,
            outcomes: Vec::new(),
        }
    }

    fn add(&mut self, object: Object) -> Value {
        self.objects.push(object);
        Value::Object(self.objects.len() - 1)
    }

    fn object(&self, value: Option<&Value>) -> Option<&Object> {
        if let Value::Object(index) = value? { self.objects.get(*index) } else { None }
    }

    /// The program that a value is, or that a schedule has come to.
    pub fn shown(&self, value: &Value) -> Option<Program> {
        match self.object(Some(value))? {
            Object::Program(program) => Some(program.clone()),
            Object::Schedule(schedule, start, has_stepped) => {
                let module = schedule.module();
                let module = module.lone().map_or_else(|| module.clone(), |only| module_of([("main".into(), only)]));
                Some(Program { is_computed: start.is_computed || *has_stepped, ..start.with_module(module) })
            }
            _ => None,
        }
    }

    fn program(&mut self, value: Option<&Value>, call: &Call) -> Done<Program> {
        let program = match self.object(value) {
            Some(Object::Program(program)) => program.clone(),
            Some(Object::Undefined(name, range)) => {
                return Err(Stop {
                    cause: Cause::Unfollowed,
                    range: *range,
                    message: format!("`{name}` is not defined"),
                });
            }
            _ => return Err(unfollowed(call)),
        };
        self.error = self.error.take().or_else(|| program.written.as_ref()?.error.clone());
        Ok(program)
    }

    /// A program that is known well enough for a transformation of it to be TVM's.
    fn understood(&mut self, value: Option<&Value>, call: &Call) -> Done<Program> {
        let program = self.program(value, call)?;
        match program.written.as_ref().map(|written| (&written.name, written.gap, written.error.is_some())) {
            Some((_, _, true)) => Err(unfollowed(call)),
            Some((name, Some(gap), _)) => Err(call.stop(Cause::Unfollowed, format!("`{name}` has {}", gap.describe()))),
            _ => Ok(program),
        }
    }

    fn compare(&mut self, call: &Call, ignores_symbols: bool) -> Done<([Program; 2], Option<Mismatch>)> {
        let sides = [self.program(call.get(0, "lhs"), call)?, self.program(call.get(1, "rhs"), call)?];
        let options =
            Options { map_free_vars: is_set(call, 2, "map_free_vars"), ignores_symbols, ..Options::default() };
        self.certainties += 1;
        match sides[0].compare(&sides[1], options) {
            Verdict::Equal => Ok((sides, None)),
            Verdict::Different(mismatch) => Ok((sides, Some(mismatch))),
            Verdict::Undecided(_, doubt) => {
                Err(call.stop(Cause::Unfollowed, format!("equality cannot be told: {}", doubt.describe())))
            }
        }
    }

    fn assert_equal(&mut self, call: &Call, ignores_symbols: bool) -> Done {
        let failure = match [0, 1].map(|side| self.object(call.get(side, ["lhs", "rhs"][side]))) {
            [Some(Object::Undefined(name, range)), Some(Object::Program(produced))]
            | [Some(Object::Program(produced)), Some(Object::Undefined(name, range))] => Failure {
                range: *range,
                message: format!("`{name}` is not defined"),
                assertion: None,
                is_reported: false,
                repair: Some(Repair::Define { name: name.to_string(), produced: produced.module.clone() }),
            },
            _ => match self.compare(call, ignores_symbols)? {
                (sides, Some(mismatch)) => self.explain(&sides, &mismatch, call.range),
                _ => return Ok(Value::None),
            },
        };
        let stop = call.stop(Cause::Mismatch, failure.message.clone());
        self.mismatch = Some(failure);
        Err(stop)
    }

    /// Puts a mismatch on the side that is written out, and says what the other has there.
    fn explain(&self, programs: &[Program; 2], mismatch: &Mismatch, assertion: TextRange) -> Failure {
        let name = |program: &Program| Some(program.written.as_ref()?.name.clone());
        let standing = |side: &usize| {
            let program = &programs[*side];
            (!program.is_computed, name(program).is_some_and(|name| name.to_lowercase().contains("expect")))
        };
        let side = (0..2).max_by_key(standing).unwrap_or(1);
        let sides = [&mismatch.left, &mismatch.right];
        let (expected, produced, here, there) = (&programs[side], &programs[1 - side], sides[side], sides[1 - side]);
        let other =
            name(produced).filter(|_| !produced.is_computed).map_or("the result".into(), |name| format!("`{name}`"));
        let excerpt = print::excerpt(&produced.complete(), &produced.style(), &there.path).unwrap_or_default();
        let message = match (here.path.contains("<missing:"), there.path.contains("<missing:")) {
            (_, true) => format!("{other} has nothing in the place of this ({})", there.path),
            (true, _) => format!("{other} also has `{excerpt}` ({})", there.path),
            _ => format!("{other} has `{excerpt}` here ({})", there.path),
        };
        let range = expected.locate(self.analysis, here).filter(|_| !expected.is_computed);
        let repair =
            |_| Some(Repair::Update { site: expected.written.as_ref()?.site?, produced: produced.module.clone() });
        Failure {
            range: range.unwrap_or(assertion),
            message,
            assertion: range.map(|_| assertion),
            is_reported: false,
            repair: range.and_then(repair),
        }
    }

    fn pass(&mut self, call: &Call) -> Done {
        let pass = passes::lookup(call.name).map_err(|_| {
            let name = call.name.rsplit('.').next().unwrap_or(call.name);
            call.stop(Cause::Unfollowed, format!("the pass `{name}` is not implemented"))
        })?;
        Ok(self.add(Object::Passes(vec![(pass, call.invocation.clone().ok_or_else(|| unfollowed(call))?)])))
    }

    fn sequential(&mut self, call: &Call) -> Option<Value> {
        let mut all = Vec::new();
        for item in call.get(0, "passes")?.as_items()? {
            let Object::Passes(passes) = self.object(Some(item))? else { return None };
            all.extend(passes.iter().cloned());
        }
        Some(self.add(Object::Passes(all)))
    }

    fn module(&mut self, call: &Call) -> Done {
        let mut named: Vec<(Option<SmolStr>, Program)> = Vec::new();
        match (&call.positional[..], call.keywords.len()) {
            ([Value::Dict(entries)], 0) => {
                for (name, function) in entries.iter() {
                    let Value::Str(name) = name else { return Err(unfollowed(call)) };
                    named.push((Some(name.clone()), self.program(Some(function), call)?));
                }
            }
            ([function], 0) if call.name.ends_with("from_expr") => {
                named.push((None, self.program(Some(function), call)?))
            }
            _ => {}
        }
        fn function((name, program): &(Option<SmolStr>, Program)) -> Option<(SmolStr, &crate::ir::Definition)> {
            let only = program.module.lone()?;
            Some((name.clone().or_else(|| symbol(only)).unwrap_or("main".into()), only))
        }
        let functions: Option<Vec<_>> = named.iter().map(function).collect();
        // The least understood of them speaks for all.
        let worst =
            named.iter().max_by_key(|(_, program)| program.written.as_ref().map(|written| written.gap.is_some()));
        let (functions, (_, worst)) = functions.zip(worst).ok_or_else(|| unfollowed(call))?;
        let is_computed = named.iter().any(|(_, program)| program.is_computed);
        Ok(self.add(Object::Program(Program { is_computed, ..worst.with_module(module_of(functions)) })))
    }

    fn verify_trace(&mut self, call: &Call) -> Done {
        let start = self.understood(call.get(1, "mod"), call)?;
        let value = call.get(0, "sch");
        let (Some(Object::Schedule(taken, _, has_stepped)), Some(reached)) =
            (self.object(value), value.and_then(|value| self.shown(value)))
        else {
            return Err(unfollowed(call));
        };
        let (mut schedule, has_stepped) = (Schedule::new(start.module.clone()), *has_stepped);
        schedule.replay(taken.trace()).map_err(|refusal| call.stop(Cause::RefusedStep, refusal.message))?;
        let replayed = self.add(Object::Schedule(schedule.into(), start, has_stepped));
        match self.shown(&replayed).map(|again| again.compare(&reached, Options::default())) {
            Some(Verdict::Equal) => Ok(replayed),
            Some(Verdict::Different(mismatch)) => {
                Err(call.stop(Cause::Assertion, format!("the replayed trace differs at {}", mismatch.left.path)))
            }
            _ => Err(unfollowed(call)),
        }
    }

    fn call_function(&mut self, name: &str, call: &Call) -> Done<Option<Value>> {
        let first = call.positional.first().or(call.keywords.first().map(|(_, value)| value));
        Ok(Some(match name {
            "assert_structural_equal" => self.assert_equal(call, false)?,
            "assert_structural_equal_ignore_global_symbol" => self.assert_equal(call, true)?,
            "structural_equal" => Value::Bool(self.compare(call, false)?.1.is_none()),
            "structural_hash" => {
                let options = Options { map_free_vars: is_set(call, 1, "map_free_vars"), ..Options::default() };
                Value::Int(equal::hash(&self.understood(first, call)?.complete(), options) as i64)
            }
            "save_json" => {
                let program = self.program(first, call)?;
                let text = json::save(&program.module, "").map_err(|_| unfollowed(call))?;
                self.add(Object::Saved(text, program))
            }
            "load_json" => {
                let Some(Object::Saved(text, program)) = self.object(first) else { return Err(unfollowed(call)) };
                let (module, _) = json::load(text).map_err(|error| call.stop(Cause::Unfollowed, error.to_string()))?;
                self.add(Object::Program(program.with_module(module)))
            }
            "well_formed" | "check_well_formed" | "verify_well_formed" => {
                let written = self.understood(first, call)?.written;
                if !self.analysis.dialect.verifies || written.is_none_or(|written| !written.is_checked) {
                    return Err(unfollowed(call));
                }
                Value::Bool(true)
            }
            "Schedule" => {
                let program = self.understood(first, call)?;
                self.add(Object::Schedule(Schedule::new(program.module.clone()).into(), program, false))
            }
            "verify_trace_roundtrip" => self.verify_trace(call)?,
            "IRModule" | "from_expr" => self.module(call)?,
            // Options and instruments change what the passes do, and a low level switches some off.
            "PassContext" => match (&call.positional[..], &call.keywords[..]) {
                ([], []) => self.add(Object::Context),
                ([], [(name, Value::Int(2..))]) if name == "opt_level" => self.add(Object::Context),
                _ => return Err(unfollowed(call)),
            },
            "Sequential" => return Ok(self.sequential(call)),
            _ if call.name.contains(".transform.") && name.starts_with(char::is_uppercase) => self.pass(call)?,
            _ => return Ok(None),
        }))
    }

    /// A method of a module or function.
    fn changed(module: &Module, call: &Call) -> Option<Module> {
        let change = |attrs: &mut Attrs| {
            match (call.name, &call.positional[..]) {
                ("without_attr", [Value::Str(key)]) => attrs.0.retain(|(known, _)| known != key),
                ("with_attr", [Value::Str(key), value]) => attrs.set(key.clone(), plain_attr(value)?),
                ("with_attr" | "with_attrs", [entries]) if let crate::ir::Attr::Map(entries) = plain_attr(entries)? => {
                    entries.0.into_iter().for_each(|(key, value)| attrs.set(key, value));
                }
                _ => return None,
            }
            Some(())
        };
        match (call.name, &call.positional[..], module.lone()) {
            ("__getitem__", [Value::Str(name)], None) => module.get(name).cloned().map(alone),
            ("clone", [], None) => Some(module.clone()),
            _ => {
                let mut is_done = None;
                let changed = with_attrs(module, |attrs| is_done = change(attrs));
                is_done.map(|()| changed)
            }
        }
    }

    fn run_passes(&mut self, object: usize, call: &Call) -> Done {
        let program = self.understood(call.get(0, "mod"), call)?;
        let (Object::Passes(passes), None) = (&self.objects[object], program.module.lone()) else {
            return Err(unfollowed(call));
        };
        let module = passes.iter().try_fold(program.module.clone(), |module, (pass, arguments)| {
            let refused = |why| call.stop(Cause::Unfollowed, format!("`{}` is refused: {why}", pass.name));
            let after = pass.run(&module, arguments).map_err(|refusal| refused(refusal.message))?;
            let unlike =
                |how| call.stop(Cause::Unfollowed, format!("`{}` may differ from TVM's here: {how}", pass.name));
            pass.liberty(&module, &after).map(unlike).map_or(Ok(after), Err)
        })?;
        Ok(self.add(Object::Program(Program { is_computed: true, ..program.with_module(module) })))
    }
}

impl Stage for Tvm<'_> {
    fn definition(&mut self, made: &Made, env: Env, may_raise: bool) -> Done {
        let (program, _) = Program::made(self.analysis, made, env);
        let site = &made.site;
        match program.written.as_ref().and_then(|written| written.error.clone()) {
            Some(error) if !site.file.is_main() => {
                let message = format!("`{}` of another file has an error: {}", site.name(), error.message);
                return Err(Stop { cause: Cause::Unfollowed, range: TextRange::default(), message });
            }
            Some(error) if may_raise => {
                return Err(Stop { cause: Cause::InvalidDefinition, range: error.range, message: error.message });
            }
            // The test goes on, since a comparison may find the mistake behind the error.
            Some(error) if site.path.len() > 1 => drop(self.error.get_or_insert(error)),
            _ => {}
        }
        Ok(self.add(Object::Program(program)))
    }

    fn is_context(&self, object: usize) -> bool {
        matches!(self.objects[object], Object::Context)
    }

    fn undefined(&mut self, name: &str, at: TextRange) -> Value {
        self.add(Object::Undefined(name.into(), at))
    }

    fn function(&mut self, call: &Call) -> Answer {
        let (_, name) = call.name.rsplit_once('.').filter(|(module, _)| module.starts_with("tvm"))?;
        self.call_function(name, call).transpose()
    }

    fn method(&mut self, object: usize, call: &Call) -> Answer {
        match (&mut self.objects[object], call.name) {
            (Object::Program(_) | Object::Schedule(..), "show") => Some(Ok(Value::None)),
            (Object::Passes(_), "__call__") => Some(self.run_passes(object, call)),
            (Object::Program(program), _) => {
                let changed = program.with_module(Tvm::changed(&program.module, call)?);
                Some(Ok(self.add(Object::Program(changed))))
            }
            (schedule @ Object::Schedule(..), "copy") => {
                let copy = schedule.clone();
                Some(Ok(self.add(copy)))
            }
            (Object::Schedule(schedule, ..), "get")
                if let Some([handle]) = call.invocation.as_ref().map(|step| &step.positional[..])
                    && let Ok(path) = schedule.find(handle) =>
            {
                Some(Ok(self.add(Object::Statement(path.stmt))))
            }
            (Object::Schedule(schedule, _, has_stepped), _) => {
                let step = call.invocation.as_ref()?;
                if let Some(how) = schedule.liberty(&step.name) {
                    return Some(Err(
                        call.stop(Cause::Unfollowed, format!("`{}` may differ from TVM's here: {how}", step.name))
                    ));
                }
                let result = schedule.call(step).map_err(|refusal| match refusal.code == Code::Misuse {
                    true => call.stop(Cause::Unfollowed, refusal.message),
                    false => call.stop(Cause::RefusedStep, format!("`{}` is refused: {}", call.name, refusal.message)),
                });
                self.certainties += 1;
                *has_stepped |= result.is_ok();
                Some(result.map(|result| result.value()))
            }
            _ => None,
        }
    }

    fn attribute(&mut self, object: usize, name: &str) -> Option<Value> {
        match (&self.objects[object], name) {
            (Object::Schedule(..), "mod") => {
                let program = self.shown(&Value::Object(object))?;
                Some(self.add(Object::Program(program)))
            }
            (Object::Program(Program { module, .. }), "functions") if module.lone().is_none() => {
                Some(Value::List(module.functions.iter().map(|function| Value::Str(function.name().clone())).collect()))
            }
            (Object::Statement(stmt), "name_hint") => Some(Value::Str(stmt.as_block()?.name.clone())),
            (Object::Statement(stmt), "extent") => Some(Value::Prim(stmt.as_loop()?.range.extent.clone())),
            (Object::Statement(stmt), "loop_var") => Some(self.add(Object::Variable(stmt.as_loop()?.var.name.clone()))),
            (Object::Variable(own), "name") => Some(Value::Str(own.clone())),
            _ => None,
        }
    }

    fn certainties(&self) -> usize {
        self.certainties
    }

    fn finish(&mut self, case: Case, stop: Option<Stop>) -> bool {
        let failure =
            |range, message, is_reported| Failure { range, message, assertion: None, is_reported, repair: None };
        let status = match (stop, self.mismatch.take(), self.error.take()) {
            (Some(Stop { cause: Cause::Mismatch, .. }), Some(mismatch), _) => Status::Failed(mismatch),
            (_, _, Some(error)) => Status::Failed(failure(error.range, error.message, true)),
            (Some(Stop { cause: Cause::Assertion, range, message }), ..) => {
                Status::Failed(failure(range, message, false))
            }
            // TVM accepts some steps that are refused here.
            (Some(Stop { range, message, .. }), ..) => Status::Skipped { range, reason: message },
            _ if case.assertions == 0 => Status::Skipped { range: case.range, reason: "it asserts nothing".into() },
            _ => Status::Passed,
        };
        self.outcomes.push(Outcome { case, status });
        (self.goes_on)()
    }
}
