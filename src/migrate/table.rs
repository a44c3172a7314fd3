//! Converts the table of constants that a dump loads with `tvm.ir.load_json`.

use super::editor::{Call, Editor};
use crate::syntax::ast::ExprKind;
use crate::syntax::literal::Str;
use crate::table;

impl Editor<'_> {
    pub fn table(&mut self, call: &Call) {
        let [argument] = call.arguments else { return };
        let (written, range) =
            (Str::new(call.source.text(argument.value.span)), call.source.range(argument.value.span));
        let is_older = match self.version.minor {
            ..22 => false,
            22..27 => written.body.contains("b64ndarrays"),
            _ => written.body.contains(table::OLDER_KEY) && !written.body.contains(table::KEY),
        };
        if !matches!(argument.value.kind, ExprKind::Str) || !is_older {
            return;
        }
        let lists = written.unescape(written.body).and_then(|json| table::read(&json)).filter(|_| self.to.strict);
        match lists.as_deref() {
            Some([(key, Some(constants))]) if key == table::OLDER_KEY => {
                self.has_new_table = true;
                self.replace(range, table::literal(constants).replace('\n', self.line_end()));
            }
            _ => self.leave(
                self.statement,
                "only a table that holds nothing but tensors is converted, and only for TVM 0.27",
            ),
        }
    }
}
