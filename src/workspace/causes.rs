//! Names the Python value that has kept a definition from being understood, and the line that it comes from.

use super::Analysis;
use crate::frontend::{Env, Value, is_followed};

impl Analysis {
    /// Why a name of the host has no known value for a definition, if that is so.
    pub fn why_unknown(&self, site: usize, name: &str) -> Option<String> {
        self.explain(self.env(site), name)
    }

    /// The same for a global, once the file has run.
    pub fn why_no_definition(&self, name: &str) -> Option<String> {
        self.explain(self.outline.globals(), name)
    }

    fn explain(&self, env: Env, name: &str) -> Option<String> {
        let value = env.get(name).filter(Value::has_unknown_part)?;
        let cause = env.cause(name)?;
        let place = self.describe_place(&cause);
        match value {
            Value::Path(path) if !is_followed(&path) && !path.starts_with('.') => None,
            Value::Path(_) => Some(format!("`{name}` is imported at {place} from a module that is not found")),
            Value::Member(..) | Value::Bound(_) => None,
            _ if cause.text == name => {
                Some(format!("`{name}` is a parameter ({place}), and no call or `example` comment gives its value"))
            }
            _ => Some(format!("`{name}` depends on `{}` ({place})", cause.text)),
        }
    }

    /// The first few things that a definition reads and whose values are not known.
    pub fn stopped_by(&self, site: usize) -> Vec<String> {
        const MOST: usize = 3;
        let members = &self.definitions[site].members;
        let mut reasons: Vec<String> = Vec::new();
        for (name, _) in members.iter().flat_map(|member| &member.unit.captured) {
            match self.why_unknown(site, name) {
                Some(reason) if reasons.len() < MOST && !reasons.contains(&reason) => reasons.push(reason),
                _ => {}
            }
        }
        let own = members.iter().find_map(|member| Some((member, member.unit.first_unknown.as_ref()?)));
        if let Some((member, (range, text))) = own.filter(|_| reasons.is_empty()) {
            reasons.push(format!(
                "`{text}` ({}) is not followed",
                self.describe_line(range.start() + member.range.start())
            ));
        }
        reasons
    }
}
