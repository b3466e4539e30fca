//! A [`Link`] as an `mca_link`. After a panic it fails every peer, and from then on only lets go of things.

use std::any::Any;
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::time::Duration;

use mca_core::link::{
    Access, Atomic, Head, Link, LinkError, Outcome, PeerIndex, RemoteMemory, Sink, Sleep, Span,
    Target,
};

use super::gpu::HostGpu;
use super::{fail, panic_text};
use crate::table::{self, Growing, Reply, State, bytes, c_string};

struct Guarded {
    link: Box<dyn Link>,
    panic: Option<String>,
    /// The peers that would have to be told of a panic.
    peers: BTreeSet<PeerIndex>,
}

/// Gives `link` to the host through the reply of the `open` in progress.
pub(super) unsafe fn hand_over(mut link: Box<dyn Link>, reply: *mut Reply) {
    let (abilities, address) = (link.abilities(), link.address());
    let descriptor = link.descriptor().map(|descriptor| descriptor.as_raw_fd());
    let ops = table::LinkOps {
        size: table::LinkOps::SIZE,
        close: Some(close),
        add_peer: Some(add_peer),
        remove_peer: Some(remove_peer),
        send: Some(send),
        poll: Some(poll),
        flush: Some(flush),
        holds: abilities.holds_frames.then_some(holds),
        settled: Some(settled),
        tick: Some(tick),
        arm: Some(arm),
        send_bulk: abilities.bulk.then_some(send_bulk),
        drain_peer: Some(drain_peer),
        renew_peer: Some(renew_peer),
    };
    let memory = link.remote_memory().is_some().then_some(table::MemoryOps {
        size: table::MemoryOps::SIZE,
        register_memory: Some(register),
        deregister: Some(deregister),
        export_key: Some(export),
        import_key: Some(import),
        release_key: Some(release),
        put: Some(put),
        get: Some(get),
        atomic: abilities.atomics.then_some(atomic),
        transfer: abilities.min_registration.and(Some(transfer)),
        register_gpu: abilities.min_registration.and(Some(register_gpu)),
        card_atomic: abilities.card_atomics.then_some(atomic),
    });
    let opened = table::Link {
        size: table::Link::SIZE,
        descriptor: descriptor.unwrap_or(-1),
        state: Box::into_raw(Box::new(Guarded {
            link,
            panic: None,
            peers: BTreeSet::new(),
        }))
        .cast(),
        ops: &ops,
        memory: memory.as_ref().map_or(ptr::null(), ptr::from_ref),
        address: address.as_ptr(),
        address_len: address.len(),
        max_body: abilities.max_body,
        eager_limit: abilities.eager_limit.max(1),
        has_descriptor: descriptor.is_some(),
        copies_on_cpu: abilities.copies_on_cpu,
        flags: table::LINK_READ_WRITE
            | (table::LINK_REPORTS_DEATH * u64::from(abilities.reports_death))
            | (table::LINK_PACES_GETS * u64::from(abilities.paces_gets)),
        max_bulk: abilities.max_bulk,
        min_registration: abilities.min_registration.unwrap_or(0),
    };
    // SAFETY: the caller passes the host's reply, which copies all of this.
    unsafe { ((*reply).link)(reply, &opened) }
}

impl Guarded {
    /// Runs `call`, unless the link has panicked.
    #[inline]
    fn run<T>(&mut self, call: impl FnOnce(&mut dyn Link) -> T) -> Option<T> {
        if self.panic.is_some() {
            None
        } else {
            self.run_anyway(call)
        }
    }

    #[inline]
    fn run_anyway<T>(&mut self, call: impl FnOnce(&mut dyn Link) -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(|| call(&mut *self.link)))
            .map_err(|panic| self.panicked(panic))
            .ok()
    }

    #[cold]
    fn panicked(&mut self, panic: Box<dyn Any + Send>) {
        self.panic.get_or_insert_with(|| panic_text(&*panic));
    }

    #[cold]
    fn fail_peers(&mut self, sink: &mut Relay) {
        while let Some(peer) = self.peers.pop_first() {
            sink.failed(peer, LinkError::new(self.panic.clone().unwrap_or_default()));
        }
    }

    /// Runs `call`, and tells the host's `reply` of its error or panic.
    unsafe fn answer<T>(
        &mut self,
        reply: *mut Reply,
        call: impl FnOnce(&mut dyn Link) -> Result<T, LinkError>,
    ) -> Option<T> {
        let why = match self.run(call) {
            Some(Ok(value)) => return Some(value),
            Some(Err(error)) => error.to_string(),
            None => self.panic.clone().unwrap_or_default(),
        };
        // SAFETY: as the caller promises.
        unsafe { fail(reply, &why) };
        None
    }

    /// The code of an operation's outcome, and what it found. After a panic, the next poll fails its peer.
    #[inline]
    fn operate(&mut self, call: impl FnOnce(&mut dyn RemoteMemory) -> Outcome) -> (u32, u64) {
        match self.run(|link| link.remote_memory().map(call)).flatten() {
            Some(Outcome::Done(found)) => (table::OUTCOME_DONE, found),
            Some(Outcome::Started) => (table::OUTCOME_STARTED, 0),
            Some(Outcome::Full) | None => (table::OUTCOME_FULL, 0),
        }
    }
}

fn memory(link: &mut dyn Link) -> Result<&mut dyn RemoteMemory, LinkError> {
    link.remote_memory()
        .ok_or_else(|| LinkError::new("the link has no remote memory"))
}

fn decode(access: u32, file: Option<BorrowedFd<'_>>) -> Result<Access<'_>, LinkError> {
    match (access, file) {
        (table::ACCESS_READ, _) => Ok(Access::Read),
        (table::ACCESS_WRITE, _) => Ok(Access::Write),
        (table::ACCESS_REGION, Some(file)) => Ok(Access::Region(file)),
        (table::ACCESS_READ_WRITE, _) => Ok(Access::ReadWrite),
        (table::ACCESS_LOCAL, _) => Ok(Access::Local),
        _ => Err(LinkError::new(
            "the plugin does not know this kind of access",
        )),
    }
}

unsafe extern "C" fn close(state: State) {
    // SAFETY: `hand_over` made the state from a box, and this is the host's last use of it.
    let link = unsafe { Box::from_raw(state.cast::<Guarded>()) };
    let _ = catch_unwind(AssertUnwindSafe(|| drop(link)));
}

/// Defines functions of the tables, each with its [`Guarded`] in scope.
macro_rules! operations {
    ($this:ident; $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)+) => {$(
        unsafe extern "C" fn $name(state: State, $($argument: $type),*) $(-> $result)? {
            // SAFETY: the state is a `Guarded` that no other call is using, and the header gives the other
            // arguments the contracts that the traits ask for.
            unsafe {
                let $this = &mut *state.cast::<Guarded>();
                $body
            }
        }
    )+};
}

operations! {
    this;

    fn add_peer(peer: u32, identity: *const table::Identity, address: *const u8, len: usize, reply: *mut Reply) {
        let identity = (*identity).to_rust();
        if this.answer(reply, |link| link.add_peer(peer, identity, bytes(address, len))).is_some() {
            this.peers.insert(peer);
        }
    }

    fn drain_peer(peer: u32) -> bool {
        this.run(|link| link.drain_peer(peer)).unwrap_or(true)
    }

    fn remove_peer(peer: u32) {
        this.peers.remove(&peer);
        this.run_anyway(|link| link.remove_peer(peer));
    }

    fn renew_peer(peer: u32, identity: *const table::Identity, address: *const u8, len: usize, salt: u64) -> bool {
        let identity = (*identity).to_rust();
        let is_renewed = this.run(|link| link.renew_peer(peer, identity, bytes(address, len), salt)) == Some(true);
        this.peers.extend(is_renewed.then_some(peer));
        is_renewed
    }

    fn send(peer: u32, head0: u64, head1: u64, body: *const u8, len: usize) -> bool {
        this.run(|link| link.send(peer, [head0, head1], bytes(body, len))).unwrap_or(false)
    }

    fn poll(sink: *mut table::Sink) {
        if this.run(|link| link.poll(&mut Relay(sink))).is_none() {
            this.fail_peers(&mut Relay(sink));
        }
    }

    fn flush() {
        this.run(|link| link.flush());
    }

    fn holds(peer: u32) -> bool {
        this.run(|link| link.holds(peer)).unwrap_or(true)
    }

    fn settled(peer: u32) -> bool {
        this.run(|link| link.settled(peer)).unwrap_or(false)
    }

    fn tick(now: u64) {
        this.run(|link| link.tick(Duration::from_nanos(now)));
    }

    fn arm() -> u64 {
        match this.run(|link| link.arm()) {
            Some(Sleep::UntilReadable) => table::SLEEP_UNTIL_READABLE,
            Some(Sleep::AtMost(time)) => time.as_nanos().min(i64::MAX as u128) as u64,
            None if this.peers.is_empty() => table::SLEEP_UNTIL_READABLE,
            _ => 0,
        }
    }

    fn send_bulk(peer: u32, head0: u64, head1: u64, body: *const u8, len: usize, token: u64) -> bool {
        this.run(|link| link.send_bulk(peer, [head0, head1], Span::new(body.cast_mut(), len), token)).unwrap_or(false)
    }

    fn register(start: *mut u8, len: usize, access: u32, file: c_int, reply: *mut Reply) -> u64 {
        let file = (access == table::ACCESS_REGION && file >= 0).then(|| BorrowedFd::borrow_raw(file));
        this.answer(reply, |link| memory(link)?.register(Span::new(start, len), decode(access, file)?)).unwrap_or(0)
    }

    fn register_gpu(start: *mut u8, len: usize, access: u32, gpu: *mut table::Gpu, reply: *mut Reply) -> u64 {
        let (span, gpu) = (Span::new(start, len), HostGpu::new(gpu));
        this.answer(reply, |link| memory(link)?.register_gpu(span, decode(access, None)?, &gpu)).unwrap_or(0)
    }

    fn deregister(registered: u64) {
        this.run_anyway(|link| link.remote_memory().map(|memory| memory.deregister(registered)));
    }

    fn export(registered: u64, peer: u32, reply: *mut Reply) {
        let mut key = Vec::new();
        if this.answer(reply, |link| memory(link)?.export(registered, peer, &mut key)).is_some() {
            ((*reply).bytes)(reply, key.as_ptr(), key.len());
        }
    }

    fn import(peer: u32, key: *const u8, len: usize, reply: *mut Reply) -> u64 {
        this.answer(reply, |link| memory(link)?.import(peer, bytes(key, len))).unwrap_or(0)
    }

    fn release(peer: u32, key: u64) {
        this.run_anyway(|link| link.remote_memory().map(|memory| memory.release(peer, key)));
    }

    fn put(from: *mut u8, len: usize, peer: u32, key: u64, offset: u64, token: u64) -> u32 {
        this.operate(|memory| memory.put(Span::new(from, len), Target::new(peer, key, offset), token)).0
    }

    fn get(into: *mut u8, len: usize, peer: u32, key: u64, offset: u64, token: u64) -> u32 {
        this.operate(|memory| memory.get(Span::new(into, len), Target::new(peer, key, offset), token)).0
    }

    fn transfer(is_put: bool, start: *mut u8, len: usize, local: u64, peer: u32, key: u64, offset: u64, token: u64) -> u32 {
        let (span, at) = (Span::new(start, len), Target::new(peer, key, offset).within(Some(local)));
        this.operate(|memory| if is_put { memory.put(span, at, token) } else { memory.get(span, at, token) }).0
    }

    fn atomic(operation: u32, operand: u64, expected: u64, peer: u32, key: u64, offset: u64, token: u64, found: *mut u64) -> u32 {
        let operation = match operation {
            table::ATOMIC_ADD => Atomic::Add(operand),
            table::ATOMIC_SWAP => Atomic::Swap(operand),
            _ => Atomic::CompareSwap { expected, new: operand },
        };
        let (code, value) = this.operate(|memory| memory.atomic(operation, Target::new(peer, key, offset), token));
        *found = value;
        code
    }
}

/// The host's sink, during a poll.
struct Relay(*mut table::Sink);

impl Relay {
    /// A copy of the table, without the fields that this host lacks.
    fn table(&self) -> table::Sink {
        // SAFETY: the sink is valid during the poll, and every host has the fields that are not optional.
        unsafe { table::read_prefix(self.0, (*self.0).size) }
    }
}

// SAFETY: spans come from the host's `place`, which has the same contract.
unsafe impl Sink for Relay {
    fn frame(&mut self, peer: PeerIndex, head: Head, body: &[u8]) {
        // SAFETY: the sink is valid during the poll.
        unsafe { ((*self.0).frame)(self.0, peer, head[0], head[1], body.as_ptr(), body.len()) }
    }

    fn early_frame(&mut self, sender: u64, head: Head, body: &[u8]) {
        // SAFETY: the sink is valid during the poll.
        unsafe {
            ((*self.0).early_frame)(self.0, sender, head[0], head[1], body.as_ptr(), body.len())
        }
    }

    fn place(&mut self, peer: PeerIndex, head: Head, len: usize) -> Option<Span> {
        // SAFETY: the sink is valid during the poll.
        let start = unsafe { ((*self.0).place)(self.0, peer, head[0], head[1], len) };
        (!start.is_null()).then(|| Span::new(start, len))
    }

    fn placed(&mut self, peer: PeerIndex, head: Head, len: usize) {
        // SAFETY: the sink is valid during the poll.
        unsafe { ((*self.0).placed)(self.0, peer, head[0], head[1], len) }
    }

    fn arriving(&mut self, peer: PeerIndex) {
        if let Some(arriving) = self.table().arriving {
            // SAFETY: the sink is valid during the poll.
            unsafe { arriving(self.0, peer) }
        }
    }

    fn done(&mut self, token: u64, value: u64) {
        // SAFETY: the sink is valid during the poll.
        unsafe { ((*self.0).done)(self.0, token, value) }
    }

    fn failed(&mut self, peer: PeerIndex, error: LinkError) {
        let table = self.table();
        let hung_up = table.hung_up.filter(|_| error.is_hang_up());
        // SAFETY: the sink is valid during the poll, and the text outlives the call.
        unsafe {
            hung_up.unwrap_or(table.failed)(self.0, peer, c_string(error.to_string()).as_ptr())
        }
    }
}
