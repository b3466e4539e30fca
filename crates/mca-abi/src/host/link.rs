//! A plugin's link as a [`Link`]. Each call here is one indirect call, and those for frames allocate nothing.

use std::any::Any;
use std::os::fd::{BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{self, NonNull};
use std::time::Duration;

use mca_core::link::{
    Abilities, Head, Identity, Link, LinkError, PeerIndex, RemoteMemory, Sink, Sleep, Span,
};

use super::memory::Memory;
use super::reply::Answer;
use crate::table::{self, Growing, State, Text, bytes};

pub(super) struct LoadedLink {
    state: State,
    send: table::SendFrame,
    poll: table::Poll,
    relay: Relay,
    close: table::Call,
    add_peer: table::AddPeer,
    remove_peer: table::RemovePeer,
    optional: table::LinkOps,
    memory: Option<Memory>,
    descriptor: Option<RawFd>,
    address: Vec<u8>,
    abilities: Abilities,
}

// SAFETY: the header says that a link's thread may change between calls.
unsafe impl Send for LoadedLink {}

impl LoadedLink {
    /// Takes over a link whose pointers are as the header describes them.
    pub(super) unsafe fn new(link: *const table::Link) -> Result<Self, &'static str> {
        // SAFETY: as the caller promises.
        let link = unsafe { table::Link::read(link) }.ok_or("it is NULL")?;
        // SAFETY: as the caller promises.
        let (ops, memory, address) = unsafe {
            (
                table::LinkOps::read(link.ops),
                table::MemoryOps::read(link.memory),
                bytes(link.address, link.address_len),
            )
        };
        let ops = ops.ok_or("it has no operations, or no size")?;
        let (Some(close), Some(add_peer), Some(remove_peer), Some(send), Some(poll)) =
            (ops.close, ops.add_peer, ops.remove_peer, ops.send, ops.poll)
        else {
            return Err("it lacks one of close, add_peer, remove_peer, send and poll");
        };
        let mut abilities = Abilities::frames(link.max_body);
        if link.eager_limit != 0 {
            abilities.eager_limit = link.eager_limit;
        }
        if link.max_bulk != 0 {
            abilities.max_bulk = link.max_bulk;
        }
        abilities.holds_frames = ops.holds.is_some();
        abilities.reports_death = link.flags & table::LINK_REPORTS_DEATH != 0;
        abilities.bulk = ops.send_bulk.is_some();
        abilities.copies_on_cpu = link.copies_on_cpu;
        abilities.atomics = memory.is_some_and(|memory| memory.atomic.is_some());
        abilities.card_atomics = memory.is_some_and(|memory| memory.card_atomic.is_some());
        abilities.paces_gets = link.flags & table::LINK_PACES_GETS != 0;
        abilities.min_registration =
            (memory.and_then(|memory| memory.transfer)).map(|_| link.min_registration);
        let loaded = Self {
            state: link.state,
            send,
            poll,
            relay: Relay {
                table: SINK,
                sink: None,
                panic: None,
            },
            close,
            add_peer,
            remove_peer,
            optional: ops,
            memory: memory.and_then(|ops| Memory::new(&link, &ops)),
            descriptor: Some(link.descriptor)
                .filter(|&descriptor| link.has_descriptor && descriptor >= 0),
            address: address.to_vec(),
            abilities,
        };
        if link.max_body < 1024 {
            Err("its max_body is below 1,024")
        } else if memory.is_some() != loaded.memory.is_some() {
            Err("its memory operations lack one that is required")
        } else {
            Ok(loaded)
        }
    }
}

impl Drop for LoadedLink {
    fn drop(&mut self) {
        // SAFETY: this is the last use of the state.
        unsafe { (self.close)(self.state) }
    }
}

/// Makes a call that may fail through its reply.
pub(super) fn fallible<T: Default>(
    call: impl FnOnce(*mut table::Reply) -> T,
) -> Result<(T, Answer), LinkError> {
    let mut result = T::default();
    let answer = Answer::to(|reply| result = call(reply)).map_err(LinkError::new)?;
    Ok((result, answer))
}

impl Link for LoadedLink {
    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn add_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
    ) -> Result<(), LinkError> {
        let identity = table::Identity::new(identity);
        // SAFETY: the link is open, and the arguments outlive the call.
        fallible(|reply| unsafe {
            (self.add_peer)(
                self.state,
                peer,
                &identity,
                address.as_ptr(),
                address.len(),
                reply,
            )
        })
        .map(drop)
    }

    fn drain_peer(&mut self, peer: PeerIndex) -> bool {
        // SAFETY: the link is open.
        (self.optional.drain_peer).is_none_or(|drain| unsafe { drain(self.state, peer) })
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        // SAFETY: the link is open.
        unsafe { (self.remove_peer)(self.state, peer) }
    }

    fn renew_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
        salt: u64,
    ) -> bool {
        let identity = table::Identity::new(identity);
        let (start, len) = (address.as_ptr(), address.len());
        // SAFETY: the link is open, and the arguments outlive the call.
        (self.optional.renew_peer)
            .is_some_and(|renew| unsafe { renew(self.state, peer, &identity, start, len, salt) })
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        // SAFETY: the link is open, and copies the body.
        unsafe {
            (self.send)(
                self.state,
                peer,
                head[0],
                head[1],
                body.as_ptr(),
                body.len(),
            )
        }
    }

    fn flush(&mut self) {
        if let Some(flush) = self.optional.flush {
            // SAFETY: the link is open.
            unsafe { flush(self.state) }
        }
    }

    fn holds(&self, peer: PeerIndex) -> bool {
        // SAFETY: the link is open, and not `Sync`.
        self.optional
            .holds
            .is_some_and(|holds| unsafe { holds(self.state, peer) })
    }

    fn settled(&mut self, peer: PeerIndex) -> bool {
        match self.optional.settled {
            // SAFETY: the link is open.
            Some(settled) => unsafe { settled(self.state, peer) },
            None => !self.holds(peer),
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        // SAFETY: only the lifetime changes, and the plugin uses the relay only during the call.
        unsafe {
            self.relay.sink = Some(std::mem::transmute::<
                NonNull<dyn Sink + '_>,
                NonNull<dyn Sink>,
            >(sink.into()));
            (self.poll)(self.state, (&raw mut self.relay).cast());
        }
        if self.relay.panic.is_some() {
            self.relay.resume();
        }
    }

    fn tick(&mut self, now: Duration) {
        if let Some(tick) = self.optional.tick {
            // SAFETY: the link is open.
            unsafe { tick(self.state, now.as_nanos() as u64) }
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the plugin keeps it open for the life of the link.
        self.descriptor
            .map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    fn arm(&mut self) -> Sleep {
        // SAFETY: the link is open.
        match self.optional.arm.map(|arm| unsafe { arm(self.state) }) {
            Some(0) => Sleep::No,
            Some(table::SLEEP_UNTIL_READABLE) if self.descriptor.is_some() => Sleep::UntilReadable,
            Some(table::SLEEP_UNTIL_READABLE) | None => Sleep::AtMost(Duration::from_millis(1)),
            Some(time) => Sleep::AtMost(Duration::from_nanos(time)),
        }
    }

    unsafe fn send_bulk(&mut self, peer: PeerIndex, head: Head, body: Span, token: u64) -> bool {
        // SAFETY: the link is open, and the caller lends the body on the header's terms.
        let send = |send: unsafe extern "C" fn(_, _, _, _, _, _, _) -> _| unsafe {
            send(
                self.state,
                peer,
                head[0],
                head[1],
                body.start().cast_const(),
                body.len(),
                token,
            )
        };
        self.optional.send_bulk.is_some_and(send)
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        Some(self.memory.as_mut()?)
    }
}

/// The `mca_sink` of one link, which passes reports on to the sink of the poll in progress.
#[repr(C)]
struct Relay {
    table: table::Sink,
    sink: Option<NonNull<dyn Sink>>,
    /// A panic of the host's own, held while the plugin's frames are on the stack.
    panic: Option<Box<dyn Any + Send>>,
}

const SINK: table::Sink = table::Sink {
    size: size_of::<table::Sink>() as u32,
    frame,
    early_frame,
    place,
    placed,
    done,
    failed,
    arriving: Some(arriving),
    hung_up: Some(hung_up),
};

impl Relay {
    #[cold]
    fn resume(&mut self) {
        if let Some(panic) = self.panic.take() {
            resume_unwind(panic)
        }
    }

    /// `table` must be the front of a relay whose poll is in progress.
    #[inline]
    unsafe fn tell<T>(
        table: *mut table::Sink,
        report: impl FnOnce(&mut dyn Sink) -> T,
    ) -> Option<T> {
        // SAFETY: as the caller promises; `poll` holds the only other reference to either.
        let (relay, sink) = unsafe {
            let relay = &mut *table.cast::<Self>();
            let sink = relay.sink?.as_mut();
            (relay, sink)
        };
        let held = |panic| {
            relay.sink = None;
            relay.panic = Some(panic);
        };
        catch_unwind(AssertUnwindSafe(|| report(sink)))
            .map_err(held)
            .ok()
    }
}

unsafe extern "C" fn frame(
    table: *mut table::Sink,
    peer: u32,
    head0: u64,
    head1: u64,
    body: *const u8,
    len: usize,
) {
    // SAFETY: the plugin passes the sink that it was given, and `len` bytes.
    unsafe {
        Relay::tell(table, |sink| {
            sink.frame(peer, [head0, head1], bytes(body, len))
        })
    };
}

unsafe extern "C" fn early_frame(
    table: *mut table::Sink,
    id: u64,
    head0: u64,
    head1: u64,
    body: *const u8,
    len: usize,
) {
    // SAFETY: the plugin passes the sink that it was given, and `len` bytes.
    unsafe {
        Relay::tell(table, |sink| {
            sink.early_frame(id, [head0, head1], bytes(body, len))
        })
    };
}

unsafe extern "C" fn place(
    table: *mut table::Sink,
    peer: u32,
    head0: u64,
    head1: u64,
    len: usize,
) -> *mut u8 {
    // SAFETY: the plugin passes the sink that it was given.
    match unsafe { Relay::tell(table, |sink| sink.place(peer, [head0, head1], len)) }.flatten() {
        Some(_) if len == 0 => ptr::dangling_mut(),
        Some(span) if span.len() >= len => span.start(),
        _ => ptr::null_mut(),
    }
}

unsafe extern "C" fn placed(
    table: *mut table::Sink,
    peer: u32,
    head0: u64,
    head1: u64,
    len: usize,
) {
    // SAFETY: the plugin passes the sink that it was given.
    unsafe { Relay::tell(table, |sink| sink.placed(peer, [head0, head1], len)) };
}

unsafe extern "C" fn done(table: *mut table::Sink, token: u64, value: u64) {
    // SAFETY: the plugin passes the sink that it was given.
    unsafe { Relay::tell(table, |sink| sink.done(token, value)) };
}

unsafe extern "C" fn failed(table: *mut table::Sink, peer: u32, why: Text) {
    // SAFETY: the plugin passes the sink that it was given, and text.
    unsafe {
        Relay::tell(table, |sink| {
            sink.failed(peer, LinkError::new(table::string(why)))
        })
    };
}

unsafe extern "C" fn arriving(table: *mut table::Sink, peer: u32) {
    // SAFETY: the plugin passes the sink that it was given.
    unsafe { Relay::tell(table, |sink| sink.arriving(peer)) };
}

unsafe extern "C" fn hung_up(table: *mut table::Sink, peer: u32, why: Text) {
    // SAFETY: the plugin passes the sink that it was given, and text.
    unsafe {
        Relay::tell(table, |sink| {
            sink.failed(peer, LinkError::hang_up(table::string(why)))
        })
    };
}
