//! Opening an endpoint, alone or with the rest of a job.

use mca_core::Exchange;
use mca_core::job::{Agreement, Card, agree};
use mca_core::link::Link;
use mca_core::machine::Fabric;
use mca_msg::Peer;
use mca_msg::config::LinkSpec;
use mca_msg::engine::Engine;
use mca_sys::ForkGuard;

use super::Endpoint;
use super::alarm::Alarm;
use super::routes::Routes;
use super::stats::Stats;
use crate::clock::{Clock, System};
use crate::context::random_identity;
use crate::error::cannot;
use crate::{Context, Error, settings};

/// A bootstrap keeps something for each rank, so a mistyped size would exhaust the memory.
const MOST_RANKS: u32 = 1 << 24;

/// This process's part in a job that a launcher started.
#[derive(Debug)]
#[non_exhaustive]
pub struct Job {
    /// This process's rank, which is also its number as its own peer.
    pub rank: Peer,
    /// How many ranks there are.
    pub size: u32,
    /// An endpoint whose peers are the ranks.
    pub endpoint: Endpoint,
}

impl Context {
    /// Opens an endpoint with no peers, for a runtime that carries cards itself.
    ///
    /// # Errors
    /// If there is no usable choice, or nothing opens.
    pub fn open(&self) -> Result<Endpoint, Error> {
        self.open_for(None)
    }

    /// Opens an endpoint for the job whose [introductions](Self::introduction) these are, in rank
    /// order. It balances NICs with its neighbours, and opens only what these peers can need.
    ///
    /// # Errors
    /// As [`Self::open`], and if two of them cannot talk.
    pub fn open_among(&self, introductions: &[Card]) -> Result<Endpoint, Error> {
        let job = (introductions, agree(introductions)?);
        self.open_for(Some(job).filter(|_| !introductions.is_empty()))
    }

    fn open_for(&self, job: Option<(&[Card], Agreement)>) -> Result<Endpoint, Error> {
        let place = job.and_then(|(cards, _)| self.place_among(cards));
        let rank = (place.map(|place| place as Peer)).or(self.launch().and_then(|it| it.rank));
        self.sign_logs(rank);
        let (card, links) = self.open_links(random_identity()?, job)?;
        let spec = |(link, port): (Box<dyn Link>, &mca_core::select::Port)| LinkSpec {
            link,
            name: match port.fabric() {
                Fabric::Memory => port.transport.clone(),
                _ => format!("{} on {}", port.transport, port.nic),
            },
            nic: port.nic.clone(),
            is_down: self.port_check(&port.nic),
            cheap_to_poll: port.fabric() == Fabric::Memory,
        };
        let links = links.into_iter().zip(card.ports()).map(spec).collect();
        let settings = settings::read(self.params(), &card, self.gpu_bans().clone())?;
        let alarm = Alarm::new().map_err(|error| cannot("open an endpoint", &error))?;
        let process = ForkGuard::new().map_err(|error| cannot("open an endpoint", &error))?;
        let log = settings.log.clone();
        let mut engine = Engine::new(links, settings, process.clone(), System.now());
        if let Some(mut stats) = Stats::new(self.params(), &card, rank)? {
            let interval = stats.interval;
            engine.observe(
                interval,
                Box::new(move |lanes, last| stats.write(lanes, last)),
            );
        }
        Ok(Endpoint {
            routes: Routes {
                log,
                strict: self.params().get("mca_strict")?,
                degraded: None,
                has_warned: self.has_warned_degraded.clone(),
            },
            engine,
            tasks: Default::default(),
            process,
            clock: Box::new(System),
            spin_time: self.params().get("transport_spin_time")?,
            spins: 0,
            crowding: Default::default(),
            accesses: 0,
            card,
            alarm,
            is_job: false,
            is_shared: false,
            has_told_of_fork: false,
            seen_events: 0,
            #[cfg(feature = "connect")]
            meetings: Some(Box::new(super::meetings::Meetings::new(
                crate::handshake::Handshakes::new(self.params())?,
            ))),
            exchange: None,
        })
    }

    /// Joins the job through the `bootstrap` framework, and opens an endpoint to all its ranks.
    /// A process that no launcher started is a job of one.
    ///
    /// # Errors
    /// If no bootstrap applies or a rank does not come. If any rank has no usable choice, or any two
    /// cannot talk, every rank gets the same error.
    pub fn join(&self) -> Result<Job, Error> {
        let mut exchange = self.exchange()?;
        let mut job = self.join_through(&mut *exchange)?;
        job.endpoint.exchange = Some(exchange);
        Ok(job)
    }

    /// As [`Self::join`], for a runtime that knows its ranks and can gather bytes among them.
    ///
    /// # Errors
    /// As that.
    pub fn join_through(&self, exchange: &mut dyn Exchange) -> Result<Job, Error> {
        let (rank, size) = (exchange.rank(), exchange.size());
        self.sign_logs(Some(rank));
        // A context leaves out what would not open, so a second try may agree on something else.
        let endpoint = self.meet(exchange)?.or_else(|_| self.meet(exchange)?)?;
        exchange.finish();
        Ok(Job {
            rank,
            size,
            endpoint,
        })
    }

    /// Exchanges introductions, opens, and exchanges cards. The inner error is one that every rank
    /// has, and that arose only once they had opened.
    fn meet(&self, exchange: &mut dyn Exchange) -> Result<Result<Endpoint, Error>, Error> {
        if exchange.size() > MOST_RANKS {
            return Err(Error::Usage(format!(
                "a job has at most {MOST_RANKS} ranks, and this one's size is given as {}; check the launcher's \
                 variables and bootstrap_dir_size",
                exchange.size()
            )));
        }
        let timeout = self.params().get("bootstrap_timeout")?;
        let mut gather = |card: &Card| -> Result<Vec<Card>, Error> {
            let cards = exchange.all_gather(&card.to_bytes(), timeout)?;
            cards
                .iter()
                .map(|card| Ok(Card::from_bytes(card)?))
                .collect()
        };
        let introductions = gather(&self.introduction())?;
        let opened = self.open_for(Some((&introductions, agree(&introductions)?)));
        let cards = match &opened {
            Ok(endpoint) => gather(endpoint.card()),
            Err(error) => gather(&Card::of_failure(&self.machine().name, &error.to_string())),
        }?;
        let agreement = match agree(&cards) {
            Ok(agreement) => agreement,
            Err(error) => return Ok(Err(error.into())),
        };
        let mut endpoint = opened?;
        endpoint.add_agreed(&cards, agreement)?;
        Ok(Ok(endpoint))
    }
}
