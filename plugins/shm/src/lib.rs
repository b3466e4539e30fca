//! Shared-memory transport for mca.
//!
//! Each direction between two neighbours is a ring in an unnamed file, handed over a Unix socket.
//! Nothing has a name in any file system, so nothing outlives its processes, and the socket tells
//! each end when the other dies. Large messages are copied once, from process to process.

mod bell;
mod control;
mod job;
mod link;
mod mapping;
mod ring;
mod single_copy;
mod ways;

use mca_core::link::{Link, LinkError};
use mca_core::machine::{Fabric, Machine};
use mca_core::param::{Kind, Param, Params};
use mca_core::{Component, Description, Offer, Offers, Opening, Provider, TransportFramework};

/// The `shm` transport.
#[derive(Debug, Clone, Copy, Default)]
pub struct Shm;

mca_core::register!(TransportFramework, Shm);

impl Component for Shm {
    fn describe(&self) -> Description {
        let summary = "Shared memory, between processes on one host";
        let ring_size = Param::new(
            "ring_size",
            Kind::size(ring::MIN_SIZE as u64..=ring::MAX_SIZE as u64),
            "2560KiB",
            "The most that the ring to a neighbour takes. With many neighbours it takes less",
        );
        let single_copy = Param::new(
            "single_copy",
            Kind::Bool,
            "true",
            "Copy large messages straight between processes, where the kernel allows it. Otherwise \
             they go through the ring",
        );
        Description::new("shm", env!("CARGO_PKG_VERSION"), 100, summary)
            .param(ring_size.level(5))
            .param(single_copy.level(3))
            .alias("sm")
            .alias("vader")
            .open_mpi_name("btl", "sm")
            .open_mpi_name("btl", "vader")
    }
}

impl Provider for Shm {
    fn predict(&self, _machine: &Machine, _params: &Params) -> Offers {
        let mut offer = Offer::default();
        offer.device = "memory".into();
        offer.fabric = Fabric::Memory;
        offer.remote_memory = true;
        let mut offers = Offers::default();
        offers.offers.push(offer);
        offers
    }

    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        Ok(Box::new(link::ShmLink::open(opening)?))
    }
}
