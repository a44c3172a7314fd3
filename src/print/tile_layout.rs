//! Prints the layout of a buffer.

use super::{Doc, Form, Printer};
use crate::ops::tile_layout::{Iter, MEMORY, TileLayout};
use crate::syntax::ast::BinaryOp;

fn sum(terms: impl IntoIterator<Item = Doc>) -> Option<Doc> {
    terms.into_iter().reduce(|left, right| Doc::new(Form::Binary(BinaryOp::Add), [left, right]))
}

impl Printer<'_> {
    pub(super) fn tile_layout(&mut self, layout: &TileLayout) -> Doc {
        let shard = self.iters("S", &layout.shard);
        let replica = self.iters("R", &layout.replica);
        let offset = sum(layout.offset.iter().map(|step| self.stride(step)));
        let tile = self.t("TileLayout").call(sum([shard, replica, offset].into_iter().flatten()));
        let Some([low, length, atom, inner]) = layout.swizzle else { return tile };
        let mut args = vec![Doc::int(low), Doc::int(length), Doc::int(atom), tile];
        if inner == 0 {
            args.push(Doc::bool(false).named("swizzle_inner"));
        }
        self.t("ComposeLayout").call(args)
    }

    /// `T.S[extents:strides]`, unless there are no digits.
    fn iters(&mut self, builder: &str, iters: &[Iter]) -> Option<Doc> {
        let (extents, strides) = match iters {
            [] => return None,
            [only] => (self.prim(&only.extent), self.stride(only)),
            _ => (
                Doc::new(Form::Tuple, iters.iter().map(|iter| self.prim(&iter.extent))),
                Doc::new(Form::Tuple, iters.iter().map(|iter| self.stride(iter))),
            ),
        };
        Some(self.t(builder).index([Doc::new(Form::Slice, [extents, strides, Doc::ABSENT])]))
    }

    fn stride(&mut self, iter: &Iter) -> Doc {
        let stride = self.prim(&iter.stride);
        if iter.axis == MEMORY {
            return stride;
        }
        Doc::new(Form::Binary(BinaryOp::MatMul), [stride, Doc::atom(format!("Axis.{}", iter.axis))])
    }
}
