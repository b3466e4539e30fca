//! Blocking collectives on the caller's slices.

use bytemuck::{cast_slice, cast_slice_mut};
use mca_runtime::{Endpoint, Error};

use super::Group;
use crate::collective::{Collective, Item, Kind, Reduction};
use crate::memory::{Side, readable, writable};
use crate::run::Steps;

impl Group {
    /// Does any collective, and waits for it. Beside the input and the output is the count of items for each rank, or
    /// nothing for one block or equal ones.
    ///
    /// # Errors
    /// As for [`Self::task`], and if a rank has died, disagrees or has given up.
    #[inline]
    #[allow(unsafe_code)]
    pub fn run(
        &mut self,
        endpoint: &mut Endpoint,
        collective: Collective,
        (input, input_counts): (&[u8], &[usize]),
        (output, output_counts): (&mut [u8], &[usize]),
    ) -> Result<(), Error> {
        let (input, output) = ([readable(input)], [writable(output)]);
        let tag = self.prepare(
            collective,
            Side(&input, input_counts),
            Side(&output, output_counts),
        )?;
        let (plan, progress) = (&**self.planner.latest(), &mut self.progress);
        // SAFETY: the slices outlive the call, which returns when it is done, and ends the endpoint if it unwinds.
        unsafe { progress.begin(plan, tag) };
        let result = endpoint.block_on(&mut Steps { plan, progress }).0;
        self.progress.reset();
        Ok(result?)
    }

    #[inline]
    fn run_even<T: Item>(
        &mut self,
        endpoint: &mut Endpoint,
        it: Collective,
        input: &[T],
        output: &mut [T],
    ) -> Result<(), Error> {
        self.run(
            endpoint,
            it.of::<T>(),
            (cast_slice(input), &[]),
            (cast_slice_mut(output), &[]),
        )
    }

    /// Returns when every rank has called it. Its errors, and those of the calls below, are [`Self::run`]'s.
    pub fn barrier(&mut self, endpoint: &mut Endpoint) -> Result<(), Error> {
        self.run_even::<u8>(endpoint, Collective::new(Kind::Barrier), &[], &mut [])
    }

    /// Gives every rank the root's items.
    pub fn broadcast<T: Item>(
        &mut self,
        endpoint: &mut Endpoint,
        items: &mut [T],
        root: u32,
    ) -> Result<(), Error> {
        self.run_even(
            endpoint,
            Collective::new(Kind::Broadcast).root(root),
            &[],
            items,
        )
    }

    /// Combines all ranks' items into the root's.
    pub fn reduce<T: Item>(
        &mut self,
        endpoint: &mut Endpoint,
        items: &mut [T],
        by: Reduction,
        root: u32,
    ) -> Result<(), Error> {
        self.run_even(
            endpoint,
            Collective::new(Kind::Reduce).reduction(by).root(root),
            &[],
            items,
        )
    }

    /// Combines all ranks' items into each one's.
    pub fn allreduce<T: Item>(
        &mut self,
        endpoint: &mut Endpoint,
        items: &mut [T],
        by: Reduction,
    ) -> Result<(), Error> {
        self.run_even(endpoint, Collective::allreduce(by), &[], items)
    }

    /// Puts each rank's `own` in its place in the root's `all`.
    pub fn gather<T: Item>(
        &mut self,
        endpoint: &mut Endpoint,
        own: &[T],
        all: &mut [T],
        root: u32,
    ) -> Result<(), Error> {
        self.run_even(endpoint, Collective::new(Kind::Gather).root(root), own, all)
    }

    /// Puts each rank's `own` in its place in every `all`.
    pub fn allgather<T: Item>(
        &mut self,
        endpoint: &mut Endpoint,
        own: &[T],
        all: &mut [T],
    ) -> Result<(), Error> {
        self.run_even(endpoint, Collective::new(Kind::Allgather), own, all)
    }

    /// Gives each rank its part of the root's `all`.
    pub fn scatter<T: Item>(
        &mut self,
        endpoint: &mut Endpoint,
        all: &[T],
        own: &mut [T],
        root: u32,
    ) -> Result<(), Error> {
        self.run_even(
            endpoint,
            Collective::new(Kind::Scatter).root(root),
            all,
            own,
        )
    }

    /// Combines every `all`, and gives each rank its part.
    pub fn reduce_scatter<T: Item>(
        &mut self,
        endpoint: &mut Endpoint,
        all: &[T],
        own: &mut [T],
        by: Reduction,
    ) -> Result<(), Error> {
        self.run_even(
            endpoint,
            Collective::new(Kind::ReduceScatter).reduction(by),
            all,
            own,
        )
    }

    /// Gives each rank its part of every `sent`.
    pub fn alltoall<T: Item>(
        &mut self,
        endpoint: &mut Endpoint,
        sent: &[T],
        received: &mut [T],
    ) -> Result<(), Error> {
        self.run_even(endpoint, Collective::new(Kind::Alltoall), sent, received)
    }
}
