//! The values that one expression has in many iterations or threads at once.
//!
//! The lanes form a grid with one axis for each loop that runs in lock step. As in NumPy, a value holds one entry along
//! each axis that it does not depend on, and operations broadcast.

use std::cell::OnceCell;
use std::rc::Rc;

use smallvec::{SmallVec, smallvec};

use crate::ir::DType;

pub const AXES: usize = 8;

/// A position on each axis.
pub type Lane = [u32; AXES];

/// An extent for each axis. The last one is innermost in a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid(pub [u32; AXES]);

impl Grid {
    pub const POINT: Grid = Grid([1; AXES]);

    pub fn with(mut self, axis: usize, extent: u32) -> Grid {
        self.0[axis] = extent;
        self
    }

    pub fn union(self, other: Grid) -> Grid {
        Grid(std::array::from_fn(|axis| self.0[axis].max(other.0[axis])))
    }

    pub fn count(self) -> usize {
        self.0.iter().map(|extent| *extent as usize).product()
    }

    /// The lane at a position in a table.
    pub fn lane(self, mut position: usize) -> Lane {
        let mut lane = [0; AXES];
        for axis in (0..AXES).rev().filter(|axis| self.0[*axis] > 1) {
            lane[axis] = (position % self.0[axis] as usize) as u32;
            position /= self.0[axis] as usize;
        }
        lane
    }

    /// Where a table holds the value of a lane.
    pub fn position(self, lane: &Lane) -> usize {
        let axes = self.0.iter().zip(lane).filter(|(extent, _)| **extent > 1);
        axes.fold(0, |position, (extent, at)| position * *extent as usize + *at as usize)
    }
}

/// The union of two grids, cut into rows along which each of two tables is either contiguous or constant.
pub struct Rows {
    /// Where each row starts in the two tables, in order.
    pub starts: SmallVec<[[usize; 2]; 32]>,
    pub length: usize,
    pub varies: [bool; 2],
}

impl Rows {
    pub fn new(grids: [Grid; 2]) -> Rows {
        let whole = grids[0].union(grids[1]);
        let mut rows = Rows { starts: smallvec![[0, 0]], length: 1, varies: [true; 2] };
        let mut strides = [1; 2];
        for axis in (0..AXES).rev().filter(|axis| whole.0[*axis] > 1) {
            let extent = whole.0[axis] as usize;
            let varies = grids.map(|grid| grid.0[axis] > 1);
            if rows.length == 1 || (rows.starts.len() == 1 && varies == rows.varies) {
                rows.length *= extent;
                rows.varies = varies;
            } else {
                rows.repeat(extent, [0, 1].map(|side| if varies[side] { strides[side] } else { 0 }));
            }
            strides = [0, 1].map(|side| strides[side] * grids[side].0[axis] as usize);
        }
        rows
    }

    fn repeat(&mut self, times: usize, steps: [usize; 2]) {
        let inner = self.starts.len();
        self.starts.resize(inner * times, [0; 2]);
        let starts = &mut self.starts[..];
        for row in inner..starts.len() {
            let [left, right] = starts[row - inner];
            starts[row] = [left + steps[0], right + steps[1]];
        }
    }
}

#[derive(Debug)]
pub struct Table<T> {
    pub grid: Grid,
    pub values: Vec<T>,
    extremes: OnceCell<(T, T)>,
}

impl<T: Copy> Table<T> {
    pub fn new(grid: Grid, values: Vec<T>) -> Table<T> {
        Table { grid, values, extremes: OnceCell::new() }
    }

    pub fn point(value: T) -> Table<T> {
        Table::new(Grid::POINT, vec![value])
    }

    pub fn map<U: Copy>(&self, apply: impl Fn(T) -> U) -> Table<U> {
        Table::new(self.grid, self.values.iter().map(|value| apply(*value)).collect())
    }

    pub fn zip<U: Copy>(&self, other: &Table<T>, apply: impl Fn(T, T) -> U) -> Table<U> {
        let grid = self.grid.union(other.grid);
        let rows = Rows::new([self.grid, other.grid]);
        let mut values = Vec::with_capacity(grid.count());
        for &[left, right] in &rows.starts {
            let lefts = &self.values[left..];
            let rights = &other.values[right..];
            let left = lefts[0];
            let right = rights[0];
            match rows.varies {
                [true, true] => values.extend(lefts[..rows.length].iter().zip(rights).map(|(x, y)| apply(*x, *y))),
                [true, false] => values.extend(lefts[..rows.length].iter().map(|x| apply(*x, right))),
                [false, _] => values.extend(rights[..rows.length].iter().map(|y| apply(left, *y))),
            }
        }
        Table::new(grid, values)
    }

    /// The same values with an entry for each lane of a grid that holds its own.
    pub fn spread(self: Rc<Self>, grid: Grid) -> Rc<Table<T>> {
        if self.grid == grid {
            return self;
        }
        let rows = Rows::new([self.grid, grid]);
        let mut values = Vec::with_capacity(grid.count());
        for &[start, _] in &rows.starts {
            match rows.varies[0] {
                true => values.extend_from_slice(&self.values[start..][..rows.length]),
                false => values.resize(values.len() + rows.length, self.values[start]),
            }
        }
        Rc::new(Table::new(grid, values))
    }
}

impl Table<i64> {
    /// 0, 1, 2 and so on, in the order of the lanes.
    pub fn counting(grid: Grid) -> Table<i64> {
        Table::new(grid, (0..grid.count() as i64).collect())
    }

    /// The lowest value and the highest.
    pub fn extremes(&self) -> (i64, i64) {
        let widen = |(low, high): (i64, i64), value: &i64| (low.min(*value), high.max(*value));
        *self.extremes.get_or_init(|| self.values.iter().fold((i64::MAX, i64::MIN), widen))
    }
}

/// Whether lanes of this type are held as `f32`.
pub fn is_single(dtype: DType) -> bool {
    dtype.is_float() && dtype.bits <= 32
}

#[derive(Clone, Debug)]
pub enum Lanes {
    /// One word for all, as [`Scalar::to_word`](crate::tensor::Scalar::to_word) gives it.
    Same(u64),
    /// Each lane's word is its entry plus the base. So an index that moves with a serial loop keeps its table, and
    /// what has been worked out from that table can be used again.
    Words(i64, Rc<Table<i64>>),
    /// Floats of 32 bits or fewer.
    Singles(Rc<Table<f32>>),
}

impl Default for Lanes {
    fn default() -> Lanes {
        Lanes::NONE
    }
}

impl Lanes {
    pub const NONE: Lanes = Lanes::Same(0);
    pub const ALL: Lanes = Lanes::Same(1);

    /// Integers or truth values.
    pub fn of_ints(table: Table<i64>) -> Lanes {
        match table.values.iter().all(|value| *value == table.values[0]) {
            true => Lanes::Same(table.values[0] as u64),
            false => Lanes::Words(0, Rc::new(table)),
        }
    }

    pub fn of_words(table: Table<i64>, dtype: DType) -> Lanes {
        match is_single(dtype) {
            true => Lanes::of_singles(table.map(|word| f64::from_bits(word as u64) as f32)),
            false => Lanes::of_ints(table),
        }
    }

    pub fn of_singles(table: Table<f32>) -> Lanes {
        match table.values[..] {
            [only] => Lanes::Same(f64::from(only).to_bits()),
            _ => Lanes::Singles(Rc::new(table)),
        }
    }

    pub fn grid(&self) -> Grid {
        match self {
            Lanes::Same(_) => Grid::POINT,
            Lanes::Words(_, table) => table.grid,
            Lanes::Singles(table) => table.grid,
        }
    }

    #[inline]
    pub fn is_none(&self) -> bool {
        matches!(self, Lanes::Same(0))
    }

    /// Whether the two are known to be equal without looking at any lane.
    pub fn is(&self, other: &Lanes) -> bool {
        match (self, other) {
            (Lanes::Same(own), Lanes::Same(other)) => own == other,
            (Lanes::Words(base, table), Lanes::Words(other, its_table)) => {
                base == other && Rc::ptr_eq(table, its_table)
            }
            _ => false,
        }
    }

    /// Whether two masks are equal. It may miss that they are if their grids differ.
    pub fn equals(&self, other: &Lanes) -> bool {
        self.is(other)
            || matches!((self, other), (Lanes::Words(0, own), Lanes::Words(0, its)) if own.grid == its.grid && own.values == its.values)
    }

    pub fn at(&self, lane: &Lane) -> u64 {
        match self {
            Lanes::Same(word) => *word,
            Lanes::Words(base, table) => table.values[table.grid.position(lane)].wrapping_add(*base) as u64,
            Lanes::Singles(table) => f64::from(table.values[table.grid.position(lane)]).to_bits(),
        }
    }

    pub fn words(&self) -> Rc<Table<i64>> {
        match self {
            Lanes::Same(word) => Rc::new(Table::point(*word as i64)),
            Lanes::Words(0, table) => table.clone(),
            Lanes::Words(base, table) => Rc::new(table.map(|entry| entry.wrapping_add(*base))),
            Lanes::Singles(table) => Rc::new(table.map(|value| f64::from(value).to_bits() as i64)),
        }
    }

    pub fn singles(&self) -> Rc<Table<f32>> {
        match self {
            Lanes::Same(word) => Rc::new(Table::point(f64::from_bits(*word) as f32)),
            Lanes::Singles(table) => table.clone(),
            Lanes::Words(..) => Rc::new(self.words().map(|word| f64::from_bits(word as u64) as f32)),
        }
    }

    /// The lowest integer and the highest.
    #[inline]
    pub fn extremes(&self) -> (i64, i64) {
        const ANY: (i64, i64) = (i64::MIN, i64::MAX);
        match self {
            Lanes::Same(word) => (*word as i64, *word as i64),
            Lanes::Words(base, table) => {
                let (low, high) = table.extremes();
                low.checked_add(*base).zip(high.checked_add(*base)).unwrap_or(ANY)
            }
            Lanes::Singles(_) => ANY,
        }
    }

    /// The mask of the lanes whose integer passes a test.
    pub fn test(&self, test: impl Fn(i64) -> bool) -> Lanes {
        match self {
            Lanes::Same(word) => Lanes::Same(test(*word as i64).into()),
            _ => Lanes::of_ints(self.words().map(|word| test(word).into())),
        }
    }

    /// The mask of the lanes whose integer is not zero. A mask holds only 0 and 1.
    pub fn into_mask(self) -> Lanes {
        match self.extremes() {
            (0.., ..=1) => self,
            _ => self.test(|word| word != 0),
        }
    }

    pub fn not(&self) -> Lanes {
        self.test(|word| word == 0)
    }

    /// Its integers in the lanes of a mask, and zero elsewhere.
    pub fn and(&self, mask: &Lanes) -> Lanes {
        match (self, mask) {
            (Lanes::Same(0), _) | (_, Lanes::Same(0)) => Lanes::NONE,
            (_, Lanes::Same(_)) => self.clone(),
            (Lanes::Same(1), _) => mask.clone(),
            _ => Lanes::of_ints(self.words().zip(&mask.words(), |own, is_in| if is_in != 0 { own } else { 0 })),
        }
    }

    /// Its integers where they are not zero, and the other's elsewhere.
    pub fn or(&self, other: &Lanes) -> Lanes {
        match (self, other) {
            (Lanes::Same(0), _) => other.clone(),
            (Lanes::Same(_), _) | (_, Lanes::Same(0)) => self.clone(),
            _ => Lanes::of_ints(self.words().zip(&other.words(), |own, other| if own != 0 { own } else { other })),
        }
    }

    /// The first lane whose integer is not zero.
    pub fn first(&self) -> Option<Lane> {
        let table = self.words();
        table.values.iter().position(|word| *word != 0).map(|position| table.grid.lane(position))
    }

    /// One value in the lanes of this mask, and another in the rest.
    pub fn pick(&self, then: &Lanes, otherwise: &Lanes, dtype: DType) -> Lanes {
        fn blend<T: Copy>(mask: &Table<i64>, [then, otherwise]: [Rc<Table<T>>; 2]) -> Table<T> {
            let [then, otherwise] = [then.spread(mask.grid), otherwise.spread(mask.grid)];
            let lanes = mask.values.iter().zip(then.values.iter().zip(&otherwise.values));
            let picked = lanes.map(|(is_in, (then, otherwise))| if *is_in != 0 { *then } else { *otherwise });
            Table::new(mask.grid, picked.collect())
        }

        if let Lanes::Same(holds) = self {
            return if *holds != 0 { then } else { otherwise }.clone();
        }
        let mask = self.words().spread(self.grid().union(then.grid()).union(otherwise.grid()));
        match is_single(dtype) {
            true => Lanes::of_singles(blend(&mask, [then.singles(), otherwise.singles()])),
            false => Lanes::of_ints(blend(&mask, [then.words(), otherwise.words()])),
        }
    }
}

/// Adds up multiples of integer lanes, and remembers the last table that it made.
#[derive(Clone, Default)]
pub struct Adder {
    terms: SmallVec<[(i64, Rc<Table<i64>>); 4]>,
    total: Option<Rc<Table<i64>>>,
}

impl Adder {
    /// The sum wraps at 64 bits.
    pub fn sum<'a>(&mut self, mut base: i64, terms: impl Iterator<Item = (i64, &'a Lanes)>) -> Lanes {
        let mut tables = SmallVec::<[(i64, &Rc<Table<i64>>); 8]>::new();
        for (factor, lanes) in terms {
            let offset = match lanes {
                Lanes::Words(offset, table) => {
                    tables.push((factor, table));
                    *offset
                }
                other => other.at(&[0; AXES]) as i64,
            };
            base = base.wrapping_add(factor.wrapping_mul(offset));
        }
        match tables[..] {
            [] => Lanes::Same(base as u64),
            [(1, only)] => Lanes::Words(base, only.clone()),
            _ => Lanes::Words(base, self.table(&mut tables)),
        }
    }

    fn table(&mut self, terms: &mut [(i64, &Rc<Table<i64>>)]) -> Rc<Table<i64>> {
        let is_known = |(own, new): (&(i64, Rc<_>), &(i64, &Rc<_>))| own.0 == new.0 && Rc::ptr_eq(&own.1, new.1);
        if let Some(total) = &self.total
            && self.terms.len() == terms.len()
            && self.terms.iter().zip(&*terms).all(is_known)
        {
            return total.clone();
        }
        self.terms = terms.iter().map(|(factor, table)| (*factor, Rc::clone(table))).collect();
        // Small tables first, so that few passes are over the whole grid.
        terms.sort_by_key(|(_, table)| table.values.len());
        let mut total = Table::point(0);
        for (factor, table) in terms {
            total = total.zip(&table.map(|entry| entry.wrapping_mul(*factor)), i64::wrapping_add);
        }
        self.total.insert(Rc::new(total)).clone()
    }
}
