//! A collective among all ranks, to be timed.

use mca_coll::{Collective, Group, Kind};
use mca_runtime::{Endpoint, Error};

use crate::exercise::Exercise;
use crate::memory::touched;
use crate::world::World;

pub(crate) struct Repeated {
    group: Group,
    collective: Collective,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Repeated {
    /// `size` is the whole vector, or for an all-to-all what one rank sends to one other.
    pub(crate) fn new(world: &mut World, kind: Kind, size: usize) -> Result<Self, Error> {
        let (ranks, collective) = (world.size() as usize, Collective::new(kind));
        let (collective, input, output) = match kind {
            Kind::Alltoall => (collective, size * ranks, size * ranks),
            Kind::Allreduce => (collective.of::<f32>(), 0, size),
            _ => (collective, 0, size),
        };
        Ok(Self {
            group: world.new_group()?,
            collective,
            input: touched(input),
            output: touched(output),
        })
    }
}

impl Exercise for Repeated {
    fn repeat(&mut self, endpoint: &mut Endpoint, count: u64) -> Result<(), Error> {
        // The root goes round, so that none runs ahead of the others.
        for root in (0..self.group.size()).cycle().take(count as usize) {
            let (input, output) = ((&self.input[..], &[][..]), (&mut self.output[..], &[][..]));
            self.group
                .run(endpoint, self.collective.root(root), input, output)?;
        }
        self.group.barrier(endpoint)
    }
}
