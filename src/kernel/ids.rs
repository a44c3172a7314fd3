//! TIRx's scope ids, such as `T.warp_id([4])`, and the thread loops that they stand for.
//!
//! ```text
//! T.device_entry()                   bx = T.launch_thread("blockIdx.x", 8)
//! bx = T.cta_id([8])                 thread = T.launch_thread("threadIdx.x", 128)
//! warp = T.warp_id([4])        =>    warp: T.let = thread // 32
//! lane = T.lane_id([32])             lane: T.let = thread % 32
//! ```

use super::context::is_small;
use super::effects::is_pure;
use super::launch::{BLOCK_TAGS, THREAD_TAGS, WARP_SIZE, WARPGROUP_SIZE, is_device_entry};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Body, PrimFunc, Scope, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker};
use crate::ir::{DType, Origin, PrimExpr, PrimKind, Var};

/// What a call of this family counts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Counted {
    Blocks,
    Clusters,
    BlocksOfCluster,
    /// Groups of `unit` threads. After `period` of them the ids start again.
    Threads {
        unit: i64,
        period: Option<i64>,
    },
}

const THREADS: Counted = Counted::Threads { unit: 1, period: None };
const WARPS: Counted = Counted::Threads { unit: WARP_SIZE, period: None };
const WARPGROUPS: Counted = Counted::Threads { unit: WARPGROUP_SIZE, period: None };
const LANES: Counted = Counted::Threads { unit: 1, period: Some(WARP_SIZE) };
const THREADS_OF_GROUP: Counted = Counted::Threads { unit: 1, period: Some(WARPGROUP_SIZE) };
const WARPS_OF_GROUP: Counted = Counted::Threads { unit: WARP_SIZE, period: Some(WARPGROUP_SIZE / WARP_SIZE) };

pub struct Ids {
    counted: Counted,
    /// The first varies fastest. They may be left to follow from other calls.
    pub extents: Option<Vec<PrimExpr>>,
}

impl Ids {
    pub fn of(call: &PrimExpr) -> Option<Ids> {
        let PrimKind::Intrinsic(name, args) = call.kind()? else { return None };
        let counted = match name.as_str() {
            "cta_id" => Counted::Blocks,
            "cluster_id" => Counted::Clusters,
            "cta_id_in_cluster" => Counted::BlocksOfCluster,
            "thread_id" => THREADS,
            "warp_id" => WARPS,
            "warpgroup_id" => WARPGROUPS,
            "lane_id" => LANES,
            "thread_id_in_wg" => THREADS_OF_GROUP,
            "warp_id_in_wg" => WARPS_OF_GROUP,
            _ => return None,
        };
        Some(Ids { counted, extents: args.first().and_then(PrimExpr::as_list) })
    }

    /// The id of a thread, if this counts groups of threads.
    fn of_thread(&self, thread: PrimExpr) -> Option<PrimExpr> {
        let Counted::Threads { unit, period } = self.counted else { return None };
        let group = thread.floor_div(unit);
        Some(period.map_or(group.clone(), |period| group.floor_mod(period)))
    }
}

/// The same kernel with its ids as thread loops, if it has any. Those whose ranges do not follow stay as they are.
pub fn as_loops(function: &PrimFunc) -> Option<PrimFunc> {
    struct Entries;
    impl Walker for Entries {
        fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
            None
        }

        fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
            match &stmt.kind {
                StmtKind::Scope(scope) if is_device_entry(stmt) => {
                    let scope = Scope { body: launched(&scope.body), ..Scope::clone(scope) };
                    Some(Stmt::new(StmtKind::Scope(Box::new(scope)), stmt.origin))
                }
                _ => stmt.descend(self),
            }
        }
    }
    function.walk(&mut Entries)
}

/// One `x, y = T.cta_id([...])`.
struct Declaration {
    vars: Vec<Var>,
    ids: Ids,
    origin: Origin,
}

/// Those that are sure to be built, with their extents in terms of what is known outside.
fn add_declarations<'a>(body: impl Iterator<Item = &'a Stmt>, bound: &mut Substitution, found: &mut Vec<Declaration>) {
    for stmt in body {
        match &stmt.kind {
            StmtKind::Ids { vars, call } if let Some(ids) = Ids::of(&bound.apply(call)) => {
                found.push(Declaration { vars: vars.clone(), ids, origin: stmt.origin });
            }
            StmtKind::Bind { var, value } if is_pure(value) => {
                let value = bound.apply(value);
                if is_small(&value) {
                    bound.set(var, value);
                }
            }
            // Python may leave such a branch out.
            StmtKind::If(branch) if branch.condition.has_unknown_part() => {}
            StmtKind::Opaque { .. } => {}
            _ => add_declarations(stmt.children(), bound, found),
        }
    }
}

struct ThreadLoop {
    var: Var,
    tag: &'static str,
    extent: PrimExpr,
    origin: Origin,
}

impl Declaration {
    /// One for each of its variables, unless their extents are left out.
    fn loops(&self, tags: [&'static str; 3]) -> Option<Vec<ThreadLoop>> {
        let extents = self.ids.extents.as_ref().filter(|extents| extents.len() <= tags.len())?;
        let one = |((var, extent), tag): ((&Var, &PrimExpr), &'static str)| ThreadLoop {
            var: var.clone(),
            tag,
            extent: extent.clone(),
            origin: self.origin,
        };
        Some(self.vars.iter().zip(extents).zip(tags).map(one).collect())
    }
}

/// The loops of a launch.
struct Grid {
    blocks: Vec<ThreadLoop>,
    /// Whether `blocks` count clusters, since no `T.cta_id` is in sight.
    counts_clusters: bool,
    /// The extents of a cluster. Its blocks have loops of their own only where `blocks` count clusters.
    cluster: Vec<ThreadLoop>,
    threads: Vec<ThreadLoop>,
}

impl Grid {
    fn of(declarations: &[Declaration]) -> Grid {
        let stated = |counted: Counted, tags| {
            declarations.iter().filter(|own| own.ids.counted == counted).find_map(|own| own.loops(tags))
        };
        let blocks = stated(Counted::Blocks, BLOCK_TAGS);
        let cluster = stated(Counted::BlocksOfCluster, ["clusterCtaIdx.x", "clusterCtaIdx.y", "clusterCtaIdx.z"]);
        Grid {
            counts_clusters: blocks.is_none(),
            blocks: blocks.or_else(|| stated(Counted::Clusters, BLOCK_TAGS)).unwrap_or_default(),
            cluster: cluster.unwrap_or_default(),
            threads: stated(THREADS, THREAD_TAGS).or_else(|| numbered_threads(declarations)).unwrap_or_default(),
        }
    }

    fn into_loops(self) -> impl DoubleEndedIterator<Item = ThreadLoop> {
        let cluster = if self.counts_clusters { self.cluster } else { Vec::new() };
        self.blocks.into_iter().chain(cluster).chain(self.threads)
    }

    /// The values of the ids of one call, if the loops tell them.
    fn values(&self, ids: &Ids, count: usize) -> Option<Vec<PrimExpr>> {
        let positions = |loops: &[ThreadLoop]| loops.iter().map(|own| PrimExpr::from(&own.var)).collect();
        let by_cluster = |part: fn(PrimExpr, PrimExpr) -> PrimExpr| {
            let pairs = self.blocks.iter().zip(&self.cluster);
            pairs.map(|(block, cluster)| part((&block.var).into(), cluster.extent.clone())).collect()
        };
        let values: Vec<PrimExpr> = match (ids.counted, self.counts_clusters) {
            (Counted::Blocks, false) | (Counted::Clusters, true) => positions(&self.blocks),
            (Counted::Blocks, true) => return None,
            (Counted::BlocksOfCluster, true) => positions(&self.cluster),
            (Counted::BlocksOfCluster, false) => by_cluster(PrimExpr::floor_mod),
            (Counted::Clusters, false) => by_cluster(PrimExpr::floor_div),
            (THREADS, _) if count == self.threads.len() => positions(&self.threads),
            (Counted::Threads { .. }, _) => vec![ids.of_thread(self.thread_number()?)?],
        };
        Some(values).filter(|values| values.len() == count)
    }

    fn thread_number(&self) -> Option<PrimExpr> {
        let (slowest, others) = self.threads.split_last()?;
        Some(others.iter().rfold((&slowest.var).into(), |number: PrimExpr, own| number * &own.extent + &own.var))
    }
}

/// One loop over all the threads of a block, where only groups of them are counted. A group may be a partial one.
fn numbered_threads(declarations: &[Declaration]) -> Option<Vec<ThreadLoop>> {
    let stated = |counted: Counted| {
        let mut alike = declarations.iter().filter(|own| own.ids.counted == counted);
        alike.find_map(|own| Some((own.ids.extents.as_ref()?.first()?.clone().cast(DType::INT32), own.origin)))
    };
    let lanes = stated(LANES).map_or(WARP_SIZE.into(), |(lanes, _)| lanes);
    let of_warps = |(warps, origin): (PrimExpr, Origin)| (warps * &lanes, origin);
    let group = stated(THREADS_OF_GROUP).or_else(|| stated(WARPS_OF_GROUP).map(of_warps));
    let of_groups = |(groups, origin): (PrimExpr, Origin)| {
        (groups * group.clone().map_or(WARPGROUP_SIZE.into(), |(threads, _)| threads), origin)
    };
    let whole_block = stated(WARPS).map(of_warps).or_else(|| stated(WARPGROUPS).map(of_groups));
    let (extent, origin) = whole_block.or(group).or_else(|| stated(LANES))?;
    Some(vec![ThreadLoop { var: Var::generated("thread", DType::INT32), tag: THREAD_TAGS[0], extent, origin }])
}

/// Replaces the ids by their values.
impl Walker for Grid {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        let mut new = Vec::new();
        for stmt in body {
            let StmtKind::Ids { vars, call } = &stmt.kind else {
                new.push(stmt.rewritten(self));
                continue;
            };
            let Some(values) = Ids::of(call).and_then(|ids| self.values(&ids, vars.len())) else {
                new.push(stmt.clone());
                continue;
            };
            for (var, value) in vars.iter().zip(values).filter(|(var, value)| value.as_var() != Some(var)) {
                new.push(Stmt::new(StmtKind::Bind { var: var.clone(), value: value.cast(var.dtype()) }, stmt.origin));
            }
        }
        Some(new)
    }
}

fn launched(body: &[Stmt]) -> Body {
    let mut declarations = Vec::new();
    add_declarations(body.iter(), &mut Substitution::default(), &mut declarations);
    let mut grid = Grid::of(&declarations);
    let body = grid.body(body).unwrap_or_default();
    grid.into_loops().rfold(body, |body, ThreadLoop { var, tag, extent, origin }| {
        let kind = ScopeKind::Launch { var, tag: tag.into(), extent };
        vec![Stmt::new(StmtKind::Scope(Box::new(Scope { kind, body, is_open: true })), origin)]
    })
}
