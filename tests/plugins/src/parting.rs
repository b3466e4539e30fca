//! A provider with every part of the link contract that the first header lacks.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::FileExt;

use mca_core::gpu::GpuContext;
use mca_core::link::{
    Abilities, Access, Head, Identity, Imported, Link, LinkError, Outcome, PeerIndex, Registered,
    RemoteMemory, Sink, Span, Target,
};
use mca_core::machine::Machine;
use mca_core::param::Params;
use mca_core::{Component, Description, Offers, Opening, Provider};

/// At each poll peer 1 shows signs of life, peer 2 hangs up and peer 3 is lost. Draining a peer takes as
/// many polls as its number, and registering fails with the name of the access. It renews one
/// peer, given just the right arguments. Registering GPU memory fails with what it found out in the GPU's context.
pub struct Parting;

impl Component for Parting {
    fn describe(&self) -> Description {
        Description::new("parting", "1.0.0", 0, "Parts with its peers")
    }
}

impl Provider for Parting {
    fn predict(&self, _: &Machine, _: &Params) -> Offers {
        Offers::default()
    }

    fn open(&self, _: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        Ok(Box::new(Polls(0)))
    }
}

struct Polls(u32);

impl Link for Polls {
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::frames(2000);
        (abilities.holds_frames, abilities.reports_death) = (false, true);
        (abilities.max_bulk, abilities.min_registration) = (12_345, Some(1));
        abilities
    }

    fn add_peer(&mut self, _: PeerIndex, _: Identity, _: &[u8]) -> Result<(), LinkError> {
        Ok(())
    }

    fn drain_peer(&mut self, peer: PeerIndex) -> bool {
        self.0 >= peer
    }

    fn remove_peer(&mut self, _: PeerIndex) {}

    fn renew_peer(&mut self, peer: PeerIndex, who: Identity, address: &[u8], salt: u64) -> bool {
        (peer, who.id, address, salt) == (1, 2, &who.secret[..], 3 << 40)
    }

    fn send(&mut self, _: PeerIndex, _: Head, _: &[u8]) -> bool {
        false
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        self.0 += 1;
        sink.arriving(1);
        sink.failed(2, LinkError::hang_up("closed"));
        sink.failed(3, LinkError::new("lost"));
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        Some(self)
    }
}

impl RemoteMemory for Polls {
    unsafe fn register(&mut self, _: Span, access: Access<'_>) -> Result<Registered, LinkError> {
        Err(LinkError::new(format!("{access:?}")))
    }

    unsafe fn register_gpu(
        &mut self,
        span: Span,
        access: Access<'_>,
        gpu: &dyn GpuContext,
    ) -> Result<Registered, LinkError> {
        let mut opened = Ok(None);
        gpu.enter(&mut || {
            assert!(!span.is_empty(), "no bytes");
            opened = gpu.open_to_cards(span);
        })
        .map_err(LinkError::new)?;
        let bytes = opened.map_err(LinkError::new)?.map(|it| {
            let mut bytes = vec![0; span.len()];
            File::from(it.file)
                .read_exact_at(&mut bytes, it.offset)
                .unwrap();
            bytes
        });
        Err(LinkError::new(format!(
            "{access:?} {} {bytes:?}",
            gpu.ordinal()
        )))
    }

    fn deregister(&mut self, _: Registered) {}

    fn export(&mut self, _: Registered, _: PeerIndex, _: &mut Vec<u8>) -> Result<(), LinkError> {
        Ok(())
    }

    fn import(&mut self, _: PeerIndex, _: &[u8]) -> Result<Imported, LinkError> {
        Ok(0)
    }

    fn release(&mut self, _: PeerIndex, _: Imported) {}

    unsafe fn put(&mut self, _: Span, _: Target, _: u64) -> Outcome {
        Outcome::Full
    }

    unsafe fn get(&mut self, _: Span, _: Target, _: u64) -> Outcome {
        Outcome::Full
    }
}
