//! Groups.

mod slices;

use std::collections::HashMap;
use std::sync::Arc;

use mca_runtime::{Context, Endpoint, Error, Handle, Job, Peer, Place};

use crate::collective::Collective;
use crate::memory::{Data, Side, overlap, readable, writable};
use crate::planner::Planner;
use crate::revoke::MOST_RANKS;
use crate::roll::Roll;
use crate::run::{Progress, Run};
use crate::signature::{mix, mix_text, tag};

/// An [`Endpoint`] or a [`Handle`].
pub trait Places {
    /// As [`Endpoint::place`].
    fn place(&self, peer: Peer) -> Option<Place>;
    /// As [`Endpoint::generation`].
    fn generation(&mut self, key: u64) -> u64;
}

impl Places for Endpoint {
    fn place(&self, peer: Peer) -> Option<Place> {
        self.place(peer)
    }

    fn generation(&mut self, key: u64) -> u64 {
        Self::generation(self, key)
    }
}

impl Places for Handle {
    fn place(&self, peer: Peer) -> Option<Place> {
        self.place(peer)
    }

    fn generation(&mut self, key: u64) -> u64 {
        Self::generation(self, key)
    }
}

/// Peers of one endpoint that do collectives together, in a tag space of their own. Each starts the same ones in the
/// same order, and any number may be under way.
///
/// When one fails, the group is revoked: all its collectives, now and later, end with that error at every rank. Other
/// groups go on, and the survivors can make a new one.
#[derive(Debug)]
#[doc(alias = "communicator")]
pub struct Group {
    roll: Arc<Roll>,
    planner: Planner,
    /// That of its blocking calls. Any call's blocks are cut in it.
    progress: Progress,
    /// That of its next collective. It starts from its id, to keep apart groups whose tag spaces are the same by chance.
    number: u64,
    /// How many calls it has refused. Tags carry that, or a call that one rank skips would meet its next.
    refusals: u32,
}

impl Group {
    /// The group whose ranks are these peers, of which one is the endpoint itself. Nothing is sent.
    ///
    /// Each rank gives the same processes in the same order, and the same `name`. Each call makes a new
    /// group, so ranks make those of one name in the same order.
    ///
    /// # Errors
    /// If a peer is unknown or there twice, the endpoint is not among them, or the list `coll` allows no algorithm.
    pub fn new(
        context: &Context,
        endpoint: &mut impl Places,
        name: &str,
        peers: &[Peer],
    ) -> Result<Self, Error> {
        let wrong = |why: String| Error::Usage(format!("cannot make group {name:?}: {why}"));
        if peers.len() > MOST_RANKS {
            return Err(wrong(format!("a group has at most {MOST_RANKS} ranks")));
        }
        let place = |&peer| {
            endpoint
                .place(peer)
                .ok_or_else(|| wrong(format!("there is no peer {peer}")))
        };
        let places = peers.iter().map(place).collect::<Result<Vec<_>, _>>()?;
        let mut sorted = peers.to_vec();
        sorted.sort_unstable();
        if let Some(twice) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(wrong(format!("peer {} is in it twice", twice[0])));
        }
        let rank = places.iter().position(|place| place.is_self);
        let rank = rank.ok_or_else(|| {
            wrong("it lacks the endpoint itself, whose number its own card gives".into())
        })?;
        let id = places
            .iter()
            .fold(mix_text(0, name), |hash, place| mix(hash, place.id));
        let planner = Planner::new(context)?;
        let id = mix(id, endpoint.generation(id));
        let members = peers.iter().copied().zip(places);
        Ok(Self::of(planner, name.to_owned(), id, rank, members))
    }

    /// All the ranks of a job.
    ///
    /// # Errors
    /// As for [`Self::new`].
    pub fn of_job(context: &Context, job: &mut Job, name: &str) -> Result<Self, Error> {
        Self::new(
            context,
            &mut job.endpoint,
            name,
            &Vec::from_iter(0..job.size),
        )
    }

    fn of(
        planner: Planner,
        name: String,
        id: u64,
        rank: usize,
        members: impl Iterator<Item = (Peer, Place)>,
    ) -> Self {
        let mut numbers = HashMap::new();
        let (peers, places): (_, Vec<Place>) = members.unzip();
        let hosts = Vec::from_iter(places.iter().map(|place| {
            let next = numbers.len() as u32;
            *numbers.entry(place.host).or_insert(next)
        }));
        let roll = Arc::new(Roll {
            name,
            id,
            rank: rank as u32,
            peers,
            places,
            hosts,
            revoked: Default::default(),
            has_gap: Default::default(),
            spare: Default::default(),
        });
        Self {
            roll,
            planner,
            progress: Progress::default(),
            number: id >> 32,
            refusals: 0,
        }
    }

    /// This process's place in it.
    pub fn rank(&self) -> u32 {
        self.roll.rank
    }

    /// How many ranks it has.
    pub fn size(&self) -> u32 {
        self.roll.size()
    }

    /// Each rank's number as a peer.
    pub fn peers(&self) -> &[Peer] {
        &self.roll.peers
    }

    /// A new group of the ranks that give the same `color`, in the order of their `key`s and then of their ranks.
    /// It is a collective.
    ///
    /// # Errors
    /// As for [`Self::run`].
    pub fn split(&mut self, endpoint: &mut Endpoint, color: i64, key: i64) -> Result<Self, Error> {
        let mut choices = vec![[0; 2]; self.size() as usize];
        self.allgather(endpoint, &[color, key], choices.as_flattened_mut())?;
        self.split_by(&choices)
    }

    /// As [`Self::split`], where each rank already knows every rank's color and key. Nothing is sent.
    ///
    /// # Errors
    /// Unless there is one pair for each rank.
    pub fn split_by(&mut self, choices: &[[i64; 2]]) -> Result<Self, Error> {
        let (roll, own) = (&self.roll, self.rank() as usize);
        if choices.len() != roll.peers.len() {
            let why = format!(
                "a split takes a color and a key for each of {} ranks",
                roll.size()
            );
            return Err(Error::Usage(why));
        }
        let color = choices[own][0];
        let mut ranks =
            Vec::from_iter((0..choices.len()).filter(|&rank| choices[rank][0] == color));
        ranks.sort_by_key(|&rank| choices[rank][1]);
        self.number += 1;
        let id = ranks.iter().fold(mix(roll.id, self.number), |hash, &rank| {
            mix(hash, rank as u64)
        });
        let place = ranks.iter().take_while(|&&rank| rank != own).count();
        let members = ranks
            .iter()
            .map(|&rank| (roll.peers[rank], roll.places[rank]));
        Ok(Self::of(
            self.planner.fresh(),
            format!("{}/{color}", roll.name),
            id,
            place,
            members,
        ))
    }

    /// Makes the group's next collective, to be spawned. [`Kind`](crate::Kind) says what each does with its input and
    /// output; one that a rank has no use for is left alone.
    ///
    /// # Errors
    /// If the memory, root or reduction does not suit. The group goes on if every rank's call was so refused;
    /// else the next collective is a mismatch.
    #[allow(unsafe_code)]
    pub fn task(
        &mut self,
        collective: Collective,
        input: impl Into<Data>,
        output: impl Into<Data>,
    ) -> Result<Run, Error> {
        let mut kept = Box::new([input.into(), output.into()]);
        if kept.iter().any(Data::is_on_gpu) {
            return Err(self.refuse(collective, "it takes host memory, and was given a GPU's"));
        }
        let inputs = kept[0].spans(|buffer| readable(buffer.bytes()));
        let outputs = kept[1].spans(|buffer| writable(buffer.bytes_mut()));
        let (input, output) = (
            Side(&inputs, kept[0].counts()),
            Side(&outputs, kept[1].counts()),
        );
        let tag = self.prepare(collective, input, output)?;
        let (plan, blocks) = (
            self.planner.latest(),
            std::mem::take(&mut self.progress.blocks),
        );
        // SAFETY: it keeps the buffers, and leaks them if it is dropped too early.
        Ok(unsafe { Run::new(Arc::clone(plan), tag, blocks, kept) })
    }

    /// Counts a call that was refused before it reached [`Self::task`], as a binding's may be.
    pub fn count_refusal(&mut self) {
        self.refusals = self.refusals.wrapping_add(1);
    }

    #[cold]
    fn refuse(&mut self, it: Collective, why: &str) -> Error {
        self.count_refusal();
        Error::Usage(format!(
            "cannot do {it} in group {:?}: {why}",
            self.roll.name
        ))
    }

    /// Cuts a call's blocks and finds its plan. Returns its tag.
    #[inline(always)]
    fn prepare(&mut self, it: Collective, input: Side<'_>, output: Side<'_>) -> Result<u64, Error> {
        self.progress.reset();
        let whole = match (input, output) {
            (Side(&[input], []), Side(&[output], [])) if !overlap(input, output) => {
                Some([input, output])
            }
            _ => None,
        };
        let lens = whole.map(|spans| spans.map(|it| it.len()));
        match whole.zip(lens) {
            Some((whole, lens)) if self.planner.recall(it, lens) => {
                let plan = self.planner.latest();
                self.progress.blocks.refill(&plan.lens, plan.inputs, whole);
            }
            _ => self.plan(it, input, output, lens)?,
        }
        self.number += 1;
        Ok(tag(
            self.number,
            self.planner.latest().signature ^ u64::from(self.refusals),
        ))
    }

    #[inline(never)]
    fn plan(
        &mut self,
        it: Collective,
        input: Side<'_>,
        output: Side<'_>,
        whole: Option<[usize; 2]>,
    ) -> Result<(), Error> {
        let (roll, blocks) = (&self.roll, &mut self.progress.blocks);
        let planned = (blocks.fill(it, roll.rank, roll.size(), input, output))
            .and_then(|()| self.planner.plan(roll, it, blocks, whole));
        planned.map_err(|why| self.refuse(it, &why))
    }
}
