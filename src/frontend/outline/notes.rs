//! What the Python around the definitions adds to the reports on them.

use super::Outline;
use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::{Dialect, Evidence};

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

    /// One hint, at the first decorator, if the spellings are those of TVM 0.24 or 0.25.
    pub fn version_hint(&self, seen: Evidence) -> Option<Diagnostic> {
        let (version, reason) = Dialect::short_lived(seen)?;
        let decorator = self.sites.first()?.suite().next()?.source();
        let range = decorator.range(decorator.span());
        let message = format!("this file is checked as TVM {version}, since {reason}; set `tvm-version` to settle it");
        Some(Diagnostic::new(Rule::AssumedVersion, range, message))
    }
}
