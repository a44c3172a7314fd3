//! `def` and `class` statements, with their decorators.

use std::sync::Arc;

use smol_str::SmolStr;

use super::UNKNOWN;
use crate::frontend::args::Place;
use crate::frontend::closure::Callable;
use crate::frontend::decorator::Decoration;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{DefinitionKind, Value};
use crate::syntax::{Placed, Suite};

impl Lowerer<'_> {
    /// Runs a `def` or `class`, which is the last line of `group`.
    pub(super) fn define(&mut self, group: Suite, code: Placed, name: SmolStr) {
        let Some(frame) = &self.python.frame else { return };
        let path: Arc<[SmolStr]> = frame.path.iter().chain([&name]).cloned().collect();
        let is_class = code.line().starts_with("class");
        let lines: Vec<Placed> = group.clone().filter(|line| line.line().is_decorator()).collect();
        let mut decorations: Vec<_> =
            lines.iter().map(|line| (*line, self.decorate_in_host(*line, is_class))).collect();
        if self.python.interrupt.is_some() {
            return;
        }
        let innermost = decorations.pop_if(|(_, decoration)| match decoration {
            Decoration::Script(decorator) => (decorator.kind == DefinitionKind::Module) == is_class,
            Decoration::Macro(_) => !is_class,
            Decoration::Mark | Decoration::Other(_) => false,
        });
        let mut value = match innermost {
            Some((line, Decoration::Script(decorator))) => self.define_script(group.from(line), decorator, &path),
            Some((_, Decoration::Macro(kind))) => self.close(code, kind, path).into(),
            _ if is_class => self.define_class(code, path),
            _ if code.line().starts_with("async") => UNKNOWN,
            _ => {
                let function: Value = self.close(code, Callable::Helper, path).into();
                self.note_function(group.clone(), &function);
                function
            }
        };
        for (line, decoration) in decorations.into_iter().rev() {
            let source = line.source();
            let at = Place { source: &source, span: source.span() };
            value = match decoration {
                Decoration::Mark => value,
                Decoration::Other(decorator) => self.call_with(&decorator, vec![value], at).into(),
                Decoration::Script(_) | Decoration::Macro(_) => UNKNOWN,
            };
            if value.unknown().is_some() {
                self.python.cause = Some(self.excerpt(at).into());
            }
        }
        if self.python.interrupt.is_none() {
            self.set_local(&name, value);
        }
    }
}
