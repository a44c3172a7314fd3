//! What an access has worked out from its tables of indices and its mask.
//!
//! From one iteration of a serial loop to the next, mostly only the bases of the indices change. So each access keeps
//! its last answers, and uses them again while the tables are the same ones.

use std::cell::Cell;
use std::rc::Rc;

use crate::interp::lanes::{Adder, Grid, Lanes, Table};
use crate::interp::memory::{Places, Run};

#[derive(Clone, Default)]
pub struct SiteCache {
    pub in_view: Adder,
    pub in_copy: Adder,
    route: Option<Rc<Route>>,
    /// For each index, and then for the position.
    extremes: Vec<Option<Extremes>>,
    /// A mask, and what it is on the axes of the positions alone.
    projection: Option<(Lanes, Lanes, Grid)>,
}

/// The lowest and the highest entry of a table in the lanes of a mask.
#[derive(Clone)]
struct Extremes {
    table: Rc<Table<i64>>,
    mask: Lanes,
    found: (i64, i64),
}

impl SiteCache {
    /// Whether the values lie from zero up to `size` in the lanes of a mask. `number` tells the values of one access.
    #[inline]
    pub fn is_inside(&mut self, number: usize, values: &Lanes, size: i64, mask: &Lanes) -> bool {
        let (low, high) = values.extremes();
        (low >= 0 && high < size) || self.is_inside_under_mask(number, values, size, mask)
    }

    fn is_inside_under_mask(&mut self, number: usize, values: &Lanes, size: i64, mask: &Lanes) -> bool {
        let Lanes::Words(base, table) = values else { return false };
        self.extremes.resize(self.extremes.len().max(number + 1), None);
        let known = self.extremes[number].take().filter(|own| Rc::ptr_eq(&own.table, table) && own.mask.equals(mask));
        let extremes = known.unwrap_or_else(|| {
            let pairs = table.zip(&mask.words(), |entry, is_in| (is_in != 0).then_some(entry)).values;
            let found = pairs
                .into_iter()
                .flatten()
                .fold((i64::MAX, i64::MIN), |(low, high), own| (low.min(own), high.max(own)));
            Extremes { table: table.clone(), mask: mask.clone(), found }
        });
        let (low, high) = self.extremes[number].insert(extremes).found;
        low.checked_add(*base).is_some_and(|low| low >= 0) && high.checked_add(*base).is_some_and(|high| high < size)
    }

    /// The lanes of a grid that stand for any lane in a mask.
    pub fn projected(&mut self, mask: &Lanes, grid: Grid) -> Lanes {
        if grid.union(mask.grid()) == grid {
            return mask.clone();
        }
        if let Some((known, projection, own)) = &self.projection
            && *own == grid
            && known.equals(mask)
        {
            return projection.clone();
        }
        let mut any = vec![0; grid.count()];
        let lanes = Table::counting(grid).zip(&mask.words(), |position, is_in| (position as usize, is_in));
        lanes.values.into_iter().for_each(|(position, is_in)| any[position] |= is_in);
        let projection = Lanes::of_ints(Table::new(grid, any));
        self.projection = Some((mask.clone(), projection.clone(), grid));
        projection
    }

    /// The grid has the axes of the positions and of the mask, and those that are given.
    pub fn touched(&mut self, positions: &Lanes, mask: &Lanes, axes: Grid) -> Touched {
        let (base, offsets) = match positions {
            Lanes::Words(base, table) => (*base, Lanes::Words(0, table.clone())),
            same => (same.extremes().0, Lanes::NONE),
        };
        let grid = axes.union(offsets.grid()).union(mask.grid());
        let route = match &mut self.route {
            Some(route) if route.grid == grid && route.offsets.is(&offsets) && route.active.equals(mask) => route,
            stale => stale.insert(Rc::new(Route::new(offsets, mask.clone(), grid))),
        };
        Touched { base, route: route.clone() }
    }
}

/// The elements that some lanes touch.
pub struct Touched {
    base: i64,
    route: Rc<Route>,
}

impl Touched {
    pub fn places(&self) -> Places<'_> {
        Places { grid: self.route.grid, base: self.base, runs: &self.route.runs }
    }

    /// Asks whether the places are written, unless they were found to be in the same `epoch`.
    pub fn are_written(&self, epoch: u64, test: impl FnOnce(Places) -> bool) -> bool {
        let now = Some((self.base, epoch));
        if self.route.found_written.get() != now && !test(self.places()) {
            return false;
        }
        self.route.found_written.set(now);
        true
    }
}

/// The runs that the active lanes of a grid make through a table of positions.
struct Route {
    /// With a base of zero.
    offsets: Lanes,
    active: Lanes,
    grid: Grid,
    runs: Vec<Run>,
    /// The base, and the epoch, at which its elements were last found written.
    found_written: Cell<Option<(i64, u64)>>,
}

impl Route {
    fn new(offsets: Lanes, active: Lanes, grid: Grid) -> Route {
        let table = offsets.words().spread(grid);
        let mut runs = Vec::new();
        match &active {
            Lanes::Same(_) => add_runs(0, &table.values, &mut runs),
            mask => {
                let mut lane = 0;
                for alike in mask.words().spread(grid).values.chunk_by(|left, right| left == right) {
                    if alike[0] != 0 {
                        add_runs(lane, &table.values[lane..][..alike.len()], &mut runs);
                    }
                    lane += alike.len();
                }
            }
        }
        Route { offsets, active, grid, runs, found_written: Cell::new(None) }
    }
}

/// Cuts the offsets of consecutive lanes into evenly spaced runs.
fn add_runs(mut lane: usize, mut offsets: &[i64], runs: &mut Vec<Run>) {
    while let [offset, rest @ ..] = offsets {
        let stride = rest.first().map_or(1, |next| next - offset);
        let count = 1 + offsets.windows(2).take_while(|pair| pair[1] - pair[0] == stride).count();
        runs.push(Run { lane, count, offset: *offset, stride });
        lane += count;
        offsets = &offsets[count..];
    }
}
