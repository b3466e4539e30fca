//! Cards and introductions, and what a rank works out from those of its peers.
//!
//! The input is a few parts, each a card without its checksum.

use std::hint::black_box;
use std::sync::LazyLock;

use mca_core::job::{Card, Lineup, agree, route};
use mca_core::link::Identity;
use mca_core::select::{Host, Peers, Selector};
use mca_runtime::{Context, Place, Snapshot};

use crate::input::{Input, part};
use crate::selection::{EXAMPLE, EXAMPLE_JSON, made_up, replay, worded};

const MOST_CARDS: usize = 4;

static HOME: LazyLock<Site> = LazyLock::new(|| Site::of(&EXAMPLE));
/// The introduction of the rank that reads the input.
pub(crate) static OWN: LazyLock<Card> = LazyLock::new(|| HOME.card(100, 0));

struct Site {
    selector: Selector,
    snapshot: Snapshot,
}

impl Site {
    fn of(context: &Context) -> Self {
        Self {
            selector: Selector::new(context.catalog(), context.params()).expect("no list is set"),
            snapshot: context.snapshot().expect("it is replayed"),
        }
    }

    fn host(&self) -> Host<'_> {
        let (machine, offers) = (&self.snapshot.machine, &self.snapshot.offers);
        self.selector.host(machine, offers).expect("no list is set")
    }

    /// With a secret of 0, it is an introduction.
    fn card(&self, id: u64, secret: u8) -> Card {
        match Lineup::of_all(&self.host(), &self.snapshot.process, Peers::AnyHost) {
            Ok(lineup) => lineup.card(Identity::new(id, [secret; 16])),
            Err(error) => Card::of_failure(&self.snapshot.machine.name, &error.to_string()),
        }
    }
}

/// The card of another host on the same networks as [`OWN`]'s.
pub(crate) fn remote(id: u64, secret: u8) -> Card {
    let json = EXAMPLE_JSON.replace("\"example\"", "\"other\"");
    let snapshot = Snapshot::parse(&json.replace(".1/", ".2/"));
    let context = replay(snapshot.expect("the example loads"));
    Site::of(&context.expect("the example can be replayed")).card(id, secret)
}

pub(crate) fn without_checksum(card: &Card) -> Vec<u8> {
    let mut bytes = card.to_bytes();
    bytes.truncate(bytes.len() - size_of::<u32>());
    bytes
}

/// No search would get past the checksum by itself.
pub(crate) fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_le_bytes()[..]].concat()
}

pub(crate) fn run(bytes: &[u8]) -> bool {
    let (mut input, mut job) = (Input(bytes), vec![Card::clone(&OWN)]);
    while !input.is_empty() && job.len() <= MOST_CARDS {
        let bytes = input.part();
        worded(Card::from_bytes(bytes));
        let Some(card) = worded(Card::from_bytes(&with_checksum(bytes))) else {
            return false;
        };
        assert_eq!(Card::from_bytes(&card.to_bytes()).as_ref(), Ok(&card));
        black_box(Place::of(&card));
        job.push(card);
    }
    let agreement = worded(agree(&job));
    let family = agreement.and_then(|it| it.family);
    for mine in &job {
        for theirs in &job {
            worded(route(mine, theirs, family));
        }
    }
    if agreement.is_some() {
        worded(Lineup::among(&HOME.host(), &job, 0, family));
    }
    job.len() > 1
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut jobs = vec![
        vec![remote(1, 0)],
        vec![remote(200, 7)],
        vec![HOME.card(2, 0)],
        vec![HOME.card(2, 0), remote(1, 0), remote(200, 0)],
        vec![Card::of_failure("other", "it has no NIC")],
    ];
    jobs.extend(made_up().map(|context| vec![Site::of(&context).card(3, 0)]));
    let write =
        |job: &Vec<Card>| Vec::from_iter(job.iter().flat_map(|card| part(&without_checksum(card))));
    jobs.iter().map(write).collect()
}
