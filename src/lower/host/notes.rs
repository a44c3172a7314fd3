//! What the Python around the definitions adds to the reports on them.

use super::Outline;
use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::Dialect;

impl Outline {
    /// Says of each error in `with pytest.raises(...)` that the test expects it.
    pub fn mark_expected(&self, diagnostics: &mut [Diagnostic]) {
        for site in self.sites.iter().filter(|site| site.expects_error) {
            let inside = diagnostics.iter_mut().filter(|found| site.range.contains(found.range.start()));
            inside
                .filter(|found| found.is_error())
                .for_each(|found| found.message += " (the test expects an error here)");
        }
    }

    /// One hint, at the first decorator, if the dialect that was detected is that of TVM 0.24 or 0.25.
    pub fn version_hint(&self, detected: Dialect) -> Option<Diagnostic> {
        let (version, reason) = match detected {
            Dialect { tirx: true, sblock: true, flagged: false, .. } => ("0.24", "it has blocks but no `s_tir=True`"),
            Dialect { flagged: true, ty: false, .. } => ("0.25", "it has spellings that 0.26 removed"),
            _ => return None,
        };
        let decorator = self.sites.first()?.suite().next()?.source();
        let range = decorator.range(decorator.span());
        let message = format!("this file is checked as TVM {version}, since {reason}; set `tvm-version` to settle it");
        Some(Diagnostic::new(Rule::AssumedVersion, range, message))
    }
}

#[cfg(test)]
mod tests {
    use crate::diagnostic::{Diagnostic, Rule};
    use crate::dialect::{Dialect, Version};
    use crate::lower::outline;
    use crate::syntax::Tree;

    const TEXT: &str = "\
with pytest.raises(ValueError):
    @T.prim_func
    def wrong(): pass
@T.prim_func
def other(): pass
";

    #[test]
    fn only_errors_under_raises_are_expected() {
        let outline = outline(&Tree::parse(TEXT));
        let mut found: Vec<_> =
            outline.sites.iter().map(|site| Diagnostic::new(Rule::Syntax, site.range, "bad")).collect();
        outline.mark_expected(&mut found);
        assert_eq!([&found[0].message, &found[1].message], ["bad (the test expects an error here)", "bad"]);
    }

    #[test]
    fn only_the_two_short_lived_dialects_get_a_hint() {
        let outline = outline(&Tree::parse(TEXT));
        let hint = |minor| outline.version_hint(Dialect::of(Version { minor })).map(|hint| &TEXT[hint.range]);
        assert_eq!([23, 24, 25, 26].map(hint), [None, Some("@T.prim_func"), Some("@T.prim_func"), None]);
    }
}
