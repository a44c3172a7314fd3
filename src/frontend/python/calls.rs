//! Calls: matching arguments to parameters, and running a function.

use std::sync::Arc;

use smol_str::SmolStr;

use super::iteration::{Generator, Iteration};
use super::object::{Partial, Wrapper};
use super::{File, Flow, Frame, Interrupt, Object, UNKNOWN};
use crate::frontend::args::{Arg, Args, Keyword, Place};
use crate::frontend::closure::{Callable, Closure};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;
use crate::text::TextRange;

/// A call that is running.
pub struct Called {
    pub callee: Arc<Closure>,
    /// Where the call is written.
    pub file: Arc<File>,
    pub range: TextRange,
    pub arguments: Vec<(SmolStr, Value)>,
    /// Its arguments name no variable, and no exception is expected of it.
    pub is_literal: bool,
    /// How many reasons there were to doubt that it is made.
    pub doubts: usize,
}

/// A parameter of a function.
#[derive(Clone)]
pub struct Formal {
    pub name: SmolStr,
    pub passing: Passing,
    pub default: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passing {
    Positional,
    Either,
    Keyword,
    /// `*args`
    Rest,
    /// `**kwargs`
    Keywords,
}

impl Lowerer<'_> {
    /// A call that is not written out, such as that of a decorator or of `__len__`.
    pub fn call_with(&mut self, function: &Value, values: Vec<Value>, at: Place) -> Eval<Value> {
        let list = values.into_iter().map(|value| Arg::new(value, at)).collect();
        self.call(function, &Args { call: at, callee: at, list })
    }

    /// The result of a call, if the callee is Python's own and not something of TVM's.
    pub fn call_python(&mut self, function: &Value, args: &Args) -> Option<Eval<Value>> {
        let result = match function {
            Value::Closure(closure) if closure.kind == Callable::Helper => {
                return Some(self.call_function(closure, args));
            }
            Value::Closure(closure) => return Some(self.expand_macro(closure, args)),
            Value::Ref(_) => return Some(self.call_object(function, args)),
            Value::ErrorClass(_) => return Some(self.instantiate(function, args)),
            Value::Builtin(builtin) if builtin.is_python => (builtin.call)(self, args),
            Value::Bound(method) if method.0.is_python_data() => self.call_method(&method.0, &method.1, args),
            Value::Path(path) => self.call_stdlib(path, args)?,
            _ => return None,
        };
        // The unknown result may be, or hold, anything in the arguments.
        if result.is_err() && self.python.interrupt.is_none() {
            args.list.iter().for_each(|arg| self.escape_contents(&arg.value));
        }
        Some(result)
    }

    /// A call that is not followed.
    pub fn call_unknown(&mut self, function: &Value, args: &Args) -> Why {
        self.escape(function);
        for arg in &args.list {
            self.escape(&arg.value);
            // It may be patched. A class that escapes with its instances is not taken to be.
            if let Value::Ref(id) = arg.value
                && self.class_of(&arg.value).is_some_and(|class| !class.is_enum())
            {
                self.expose(id);
            }
        }
        function.unknown().unwrap_or(Why::Unmodelled)
    }

    fn call_object(&mut self, function: &Value, args: &Args) -> Eval<Value> {
        match self.object(function) {
            Some(Object::Class(_)) => self.instantiate(function, args),
            Some(Object::Partial(partial)) => self.call(&partial.function, &prepended(&partial, args)),
            Some(Object::Wrapper(Wrapper::Method | Wrapper::StaticMethod, inner)) => self.call(&inner, args),
            Some(Object::Instance { .. }) if let Some(method) = self.special(function, "__call__", args.call) => {
                self.call(&method, args)
            }
            _ => {
                self.call_unknown(function, args);
                Err(Why::Host)
            }
        }
    }

    pub fn call_function(&mut self, closure: &Arc<Closure>, args: &Args) -> Eval<Value> {
        let Ok(formals) = closure.formals() else {
            return Err(self.call_unknown(&Value::Closure(closure.clone()), args));
        };
        let arguments = self.match_arguments(&formals, args)?;
        let frame = self.frame_for(closure, &arguments);
        if closure.is_generator() {
            let generator = Generator { closure: closure.clone(), frame: Some(frame) };
            return Ok(self.alloc(Object::Iterator(Iteration::Generator(generator.into()))));
        }
        let value = match self.run_function(closure, frame, arguments, args)?.0 {
            Flow::Return(value) => value,
            _ => Value::None,
        };
        self.returned(value)
    }

    /// A new frame for a function, with its parameters bound.
    pub fn frame_for(&mut self, closure: &Closure, arguments: &[(SmolStr, Value)]) -> Frame {
        let outer = self.closed_scope(closure);
        let scope = self.new_scope(outer);
        arguments.iter().for_each(|(name, value)| self.rebind(scope, name, value.clone()));
        Frame { receiver: arguments.first().map(|(_, first)| first.clone()), ..Frame::new(scope, closure.path.clone()) }
    }

    /// Runs a function until it returns or yields.
    pub(super) fn run_function(
        &mut self,
        closure: &Arc<Closure>,
        frame: Frame,
        arguments: Vec<(SmolStr, Value)>,
        args: &Args,
    ) -> Eval<(Flow, Option<Frame>)> {
        let scope = frame.scope;
        let exits = self.python.exits.len();
        let ended = self.within_call(closure, args, arguments, |lowerer| {
            let caller = std::mem::take(&mut lowerer.scopes);
            let ended = lowerer.in_frame(frame, |lowerer| {
                lowerer.declare_all_outer(closure.placed().body());
                lowerer.run_block(closure.placed())
            });
            lowerer.scopes = caller;
            Ok(ended)
        });
        let ended = ended.map(|(flow, frame)| (self.join_returns(exits, flow, args.call), frame));
        let why = match (&ended, &self.python.interrupt) {
            (_, Some(Interrupt::Raised(_))) => return Err(Why::Host),
            (Err(why), _) | (_, Some(Interrupt::Abandoned(why))) => *why,
            (Ok(_), None) => return ended,
        };
        // The rest of the function may do anything with what it has.
        self.escape_all(&[Value::Closure(closure.clone()), Value::Ref(scope)]);
        self.python.exits.truncate(exits);
        let goes_on = if self.python.follows_doubt { why != Why::Budget } else { !self.in_python() };
        self.python.interrupt = (!goes_on).then_some(Interrupt::Abandoned(why));
        Err(why)
    }

    /// Joins the ways in which a function may have ended.
    fn join_returns(&mut self, first: usize, flow: Flow, at: Place) -> Flow {
        if self.python.exits.len() <= first || matches!(self.python.interrupt, Some(Interrupt::Abandoned(_))) {
            return flow;
        }
        let has_returned = self.python.exits[first..].iter().any(|exit| matches!(exit.flow, Flow::Return(_)));
        let mut result = match flow {
            Flow::Yield(_) if has_returned => {
                self.abandon(Why::Host, at);
                return Flow::Unwind;
            }
            Flow::Unwind if has_returned => {
                self.leave(flow);
                None
            }
            Flow::Yield(_) | Flow::Unwind => return flow,
            Flow::Return(value) => Some(value),
            _ => Some(Value::None),
        };
        for exit in self.arrive(first, |flow| matches!(flow, Flow::Return(_))) {
            let Flow::Return(value) = exit.flow else { continue };
            result = Some(result.map_or(value.clone(), |other| self.join(&other, &value)));
        }
        // An exception that nothing catches ends the program, so it casts no doubt on what follows. Skipping a
        // test is no such failure.
        if self.python.catching == 0 {
            let kept: Vec<_> = self.python.exits.drain(first..).collect();
            for exit in kept {
                if exit
                    .exception
                    .as_ref()
                    .is_some_and(|raised| self.type_of(raised).is(&Value::ErrorClass("SystemExit")))
                {
                    self.python.exits.push(exit);
                }
            }
        }
        Flow::Return(result.unwrap_or(UNKNOWN))
    }

    /// The value of each parameter, as Python matches them to arguments.
    pub fn match_arguments(&mut self, formals: &[Formal], args: &Args) -> Eval<Vec<(SmolStr, Value)>> {
        let matched = self.try_matching(formals, args);
        if matched.is_err() && (self.python.follows_doubt || self.python.catching > 0) {
            self.raise("TypeError", "the arguments do not fit", args.call);
        }
        matched
    }

    fn try_matching(&mut self, formals: &[Formal], args: &Args) -> Eval<Vec<(SmolStr, Value)>> {
        let mut positional = args.positional();
        let mut keywords: Vec<&Arg> = args.keywords().iter().collect();
        let mut bound = Vec::with_capacity(formals.len());
        for Formal { name, passing, default } in formals {
            let named = keywords.iter().position(|arg| arg.keyword() == Some(name) && *passing != Passing::Positional);
            let value = match (passing, positional, named, default) {
                (Passing::Rest, ..) => {
                    Value::tuple(std::mem::take(&mut positional).iter().map(|arg| arg.value.clone()))
                }
                (Passing::Keywords, ..) => {
                    let entry = |arg: &Arg| (Value::Str(arg.keyword().unwrap_or("").into()), arg.value.clone());
                    Value::Dict(keywords.drain(..).map(entry).collect())
                }
                (Passing::Either, [_, ..], Some(index), _) => return Err(self.repeated(args, keywords[index])),
                (Passing::Positional | Passing::Either, [first, rest @ ..], ..) => {
                    positional = rest;
                    first.value.clone()
                }
                (_, _, Some(index), _) => keywords.remove(index).value.clone(),
                (.., Some(default)) => self.inherited("", default.clone()),
                _ => return Err(self.missing(args, name)),
            };
            let is_from_definition = !self.in_python() || *passing == Passing::Keywords;
            bound.push((name.clone(), if is_from_definition { self.adopted(value) } else { value }));
        }
        match (positional.first(), keywords.first()) {
            (Some(extra), _) => Err(self.too_many(args, extra, args.positional().len() - positional.len())),
            (_, Some(extra)) => {
                Err(self.unknown_keyword(args, extra, formals.iter().map(|formal| formal.name.as_str())))
            }
            (None, None) => Ok(bound),
        }
    }
}

/// The arguments that a partial function passes on.
fn prepended<'s>(partial: &Partial, args: &Args<'s>) -> Args<'s> {
    let own = |value: &Value| Arg::new(value.clone(), args.callee);
    let given = |name: &str| args.keywords().iter().find(|arg| arg.keyword() == Some(name)).cloned();
    let keyword = |(name, value): &(SmolStr, Value)| {
        given(name).unwrap_or_else(|| Arg { keyword: Some(Keyword::Computed(name.clone().into())), ..own(value) })
    };
    let is_new = |arg: &&Arg| partial.keywords.iter().all(|(name, _)| arg.keyword() != Some(name));
    let positional = partial.positional.iter().map(own).chain(args.positional().iter().cloned());
    let keywords = partial.keywords.iter().map(keyword).chain(args.keywords().iter().filter(is_new).cloned());
    Args { list: positional.chain(keywords).collect(), ..*args }
}
