//! Choosing an algorithm for a call, and keeping its schedule.

use std::sync::Arc;

use mca_runtime::mca_core::{Log, Member, log};
use mca_runtime::{Context, Error};

use crate::collective::{Collective, Kind, Reduction};
use crate::framework::CollFramework;
use crate::memory::Blocks;
use crate::reduce::{Kernel, kernel};
use crate::roll::Roll;
use crate::schedule::{Call, Piece, Schedule, Step};
use crate::signature::{mix, mix_text, signature};

/// How many plans a group keeps. A training step has about as many shapes.
const KEPT: usize = 32;

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) roll: Arc<Roll>,
    pub(crate) collective: Collective,
    pub(crate) lens: Vec<usize>,
    pub(crate) inputs: usize,
    pub(crate) schedule: Schedule,
    pub(crate) signature: u64,
    pub(crate) kernel: Kernel,
    pub(crate) log: Log,
}

#[derive(Debug, Clone)]
pub(crate) struct Planner {
    /// Highest priority first.
    algorithms: Vec<Member<CollFramework>>,
    segment: usize,
    local_segment: usize,
    latency: usize,
    log: Log,
    /// The latest first. With one are the lengths of an input and an output that it suits with no counts.
    plans: Vec<(Arc<Plan>, Option<[usize; 2]>)>,
}

impl Planner {
    pub(crate) fn new(context: &Context) -> Result<Self, Error> {
        let selected = context.select::<CollFramework>(|_| Ok(()))?;
        let algorithms = selected.chosen.clone();
        selected.one()?;
        let size = |name| context.params().get::<usize>(name);
        Ok(Self {
            algorithms,
            segment: size("coll_segment_size")? / 8 * 8,
            local_segment: size("coll_local_segment_size")? / 8 * 8,
            latency: size("coll_latency_size")?,
            log: Log::framework(context.params(), "coll"),
            plans: Vec::new(),
        })
    }

    /// One for another group.
    pub(crate) fn fresh(&self) -> Self {
        let plans = Vec::new();
        Self {
            plans,
            ..self.clone()
        }
    }

    /// The plan of the last call that had one.
    #[inline(always)]
    pub(crate) fn latest(&self) -> &Arc<Plan> {
        &self.plans[0].0
    }

    /// Makes the plan for an earlier call like this the latest, if there is one.
    #[inline(always)]
    pub(crate) fn recall(&mut self, collective: Collective, whole: [usize; 2]) -> bool {
        let is_it =
            |(plan, lens): &(Arc<Plan>, _)| *lens == Some(whole) && plan.collective == collective;
        (self.plans.iter().position(is_it))
            .map(|at| self.promote(at))
            .is_some()
    }

    #[inline(always)]
    fn promote(&mut self, at: usize) {
        (0..at).rev().for_each(|at| self.plans.swap(at, at + 1));
    }

    /// Makes the plan for these blocks the latest.
    pub(crate) fn plan(
        &mut self,
        roll: &Arc<Roll>,
        collective: Collective,
        blocks: &Blocks,
        whole: Option<[usize; 2]>,
    ) -> Result<(), String> {
        let lens = blocks.spans[1..].iter().map(|span| span.len());
        let is_it = |(plan, _): &(Arc<Plan>, _)| {
            plan.collective == collective && lens.clone().eq(plan.lens.iter().copied())
        };
        match self.plans.iter().position(is_it) {
            Some(at) => self.promote(at),
            None => {
                let plan = self.make(roll, collective, lens.collect(), blocks.inputs)?;
                self.plans.truncate(KEPT - 1);
                self.plans.insert(0, (Arc::new(plan), None));
            }
        }
        self.plans[0].1 = whole;
        Ok(())
    }

    #[inline(never)]
    fn make(
        &self,
        roll: &Arc<Roll>,
        collective: Collective,
        lens: Vec<usize>,
        inputs: usize,
    ) -> Result<Plan, String> {
        if collective.root >= roll.size() {
            return Err(format!(
                "its root is {}, and there are {} ranks",
                collective.root,
                roll.size()
            ));
        }
        let kernel = kernel(collective.element, collective.reduction)
            .ok_or("that type has no such reduction; an average needs floats, and `and`, `or` and `xor` need integers")?;
        let call = Call {
            collective,
            rank: roll.rank,
            places: &roll.places,
            hosts: &roll.hosts,
            lens: &lens,
            inputs,
            segment: self.segment,
            local_segment: self.local_segment,
            latency: self.latency,
        };
        let able = self
            .algorithms
            .iter()
            .filter_map(|it| Some((it, it.component.cost(&call)?)));
        let best = able.min_by(|a, b| b.0.priority.cmp(&a.0.priority).then(a.1.total_cmp(&b.1)));
        let (
            Member {
                name, component, ..
            },
            _,
        ) = best.ok_or("no component that the list `coll` allows can do it")?;

        let mut schedule = Schedule::new();
        component.plan(&call, &mut schedule);
        finish(&call, &mut schedule);
        if !schedule.is_sound(&call) {
            return Err(format!(
                "the component {name} has planned a step outside its memory or group"
            ));
        }
        let (group, bytes) = (&roll.name, lens.iter().sum::<usize>());
        log!(
            self.log,
            INFO,
            "group {group:?} does {collective} on {bytes} bytes by {name}"
        );
        let agreed = [
            collective.root as usize,
            self.segment,
            self.local_segment,
            self.latency,
        ];
        let agreed = agreed.iter().chain(call.agreed_lens());
        let rest = agreed.fold(mix_text(roll.id, name), |hash, &it| mix(hash, it as u64));
        Ok(Plan {
            roll: Arc::clone(roll),
            collective,
            signature: signature(collective, rest),
            lens,
            inputs,
            schedule,
            kernel,
            log: self.log.clone(),
        })
    }
}

/// Adds what no algorithm need think of.
fn finish(call: &Call<'_>, schedule: &mut Schedule) {
    let (rank, size) = (call.rank(), call.size());
    // If any ranks disagree, two neighbours do. Without this, they might each only send or only receive.
    if !schedule.opens_in_a_ring && size > 1 {
        let (before, after) = ((rank + size - 1) % size, (rank + 1) % size);
        let root = call.root();
        let is_data = |sender| schedule.root_sends_next && sender == root;
        let steps = &mut schedule.steps;
        if !is_data(before) {
            // Others wait for a first send, and nobody for this.
            let at = usize::from(matches!(steps.first(), Some(Step::Send(..))));
            steps.insert(at, Step::Recv(before, Piece::default()));
        }
        if !is_data(rank) {
            steps.insert(0, Step::Send(after, Piece::default()));
        }
    }
    if call.collective.reduction == Reduction::Average
        && (call.kind() != Kind::Reduce || rank == call.root())
    {
        schedule.divide(call.output(0));
    }
}
