//! Reaching a neighbour's memory: a region by mapping it, any other by asking the kernel to copy.

#![allow(unsafe_code)]

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::time::{Duration, Instant};

use mca_core::link::{
    Access, Atomic, Imported, LinkError, Outcome, PeerIndex, Registered, RemoteMemory, Span, Target,
};
use mca_core::log;
use mca_sys::{copy_shared, explain};
use rustix::io::Errno;
use slab::Slab;

use super::ShmLink;
use crate::mapping::Mapping;
use crate::single_copy::{self, Gate};
use crate::ways::{MAX_BODY, Ways};

/// The first byte of a key. A word follows: an address, or the number of a region's export.
const ADDRESS: u8 = 0;
const REGION: u8 = 1;
/// An imported key with this bit is the index of a mapping. Any other is an address.
const MAPPED: u64 = 1 << 63;
/// An address with this bit may only be read.
const READ_ONLY: u64 = 1 << 62;
/// Bounds the mappings that a neighbour can make this process hold.
const MAX_OFFERED: usize = 256;
/// Far less than it takes for process numbers to come round.
const CONFIRMATION_LIFE: Duration = Duration::from_millis(10);

/// What this process has registered.
pub(super) struct Memory {
    pub(super) single_copy: bool,
    regions: Slab<OwnedFd>,
    /// Other memory, and the word in its key.
    lent: Slab<(Span, u64)>,
    /// The start of each, and its index.
    starts: BTreeSet<(usize, usize)>,
    exports: u64,
}

impl Memory {
    pub(super) fn new(single_copy: bool) -> Self {
        Self {
            single_copy,
            regions: Slab::new(),
            lent: Slab::new(),
            starts: BTreeSet::new(),
            exports: 0,
        }
    }

    fn lend(&mut self, span: Span, word: u64) -> Registered {
        let index = self.lent.insert((span, word));
        self.starts.insert((span.start().addr(), index));
        index as u64
    }

    pub(super) fn has_lent(&self, part: Span) -> bool {
        let address = part.start().addr();
        (self.starts.range(..=(address, usize::MAX)).rev()).any(|&(start, index)| {
            self.lent[index]
                .0
                .part(address - start, part.len())
                .is_some()
        })
    }
}

/// What this process has of one neighbour's memory.
#[derive(Default)]
pub(super) struct Borrowed {
    /// Regions whose keys have not come yet, oldest first.
    offered: VecDeque<(u64, Mapping)>,
    mappings: Slab<Mapping>,
    /// Its process, if the kernel allows copying; `None` until that has been tried.
    process: Option<Option<i32>>,
    /// When its sockets were last checked ahead of a copy.
    confirmed: Option<Instant>,
    /// The index and the word of what it was last given a key to read.
    lent: Option<(usize, u64)>,
}

impl Borrowed {
    pub(super) fn offer(&mut self, name: u64, file: OwnedFd) {
        if self.offered.len() == MAX_OFFERED {
            self.offered.pop_front();
        }
        let mapping = Mapping::open(file).ok();
        self.offered.extend(mapping.map(|mapping| (name, mapping)));
    }

    /// Keys come in order, so those of older offers were never used.
    fn claim(&mut self, name: u64) -> Option<Imported> {
        let at = self.offered.iter().position(|&(it, _)| it == name)?;
        let (_, mapping) = self.offered.drain(..=at).next_back()?;
        Some(self.mappings.insert(mapping) as u64 | MAPPED)
    }
}

pub(super) fn address_of(at: Target) -> usize {
    (at.key & !READ_ONLY).wrapping_add(at.offset) as usize
}

fn refusal(why: impl ToString) -> LinkError {
    LinkError::new(why.to_string())
}

impl ShmLink {
    #[inline(always)]
    fn mapped(&mut self, at: Target, len: usize) -> Option<Span> {
        let index = (at.key ^ MAPPED) as usize;
        let mapping = self.neighbour(at.peer)?.memory.mappings.get(index)?;
        mapping.span().part(at.offset as usize, len)
    }

    /// Runs one copy between processes. If it fails the neighbour does, and it never finishes.
    #[inline(never)]
    fn cross(
        &mut self,
        at: Target,
        copy: impl FnOnce(&Gate, i32, usize) -> io::Result<()>,
    ) -> Outcome {
        self.confirm_alive(at.peer);
        let neighbour = self.neighbour(at.peer);
        let neighbour = neighbour.filter(|them| !them.lost && at.key & MAPPED == 0);
        let process = neighbour.and_then(|them| them.memory.process.flatten());
        let Some((process, from)) = process.zip(self.incoming(at.peer)) else {
            return self.refuse(at.peer, "its memory is no longer what it stated");
        };
        let gate = from.ring.gate();
        let copied = copy(gate, process, address_of(at));
        match copied {
            // An owner that has given up may have used its memory again meanwhile.
            _ if gate.is_shut() => self.fail(at.peer, Errno::CONNRESET),
            Ok(()) => return Outcome::Done(0),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                self.fail(at.peer, Errno::SRCH)
            }
            Err(error) => {
                let why = format!("a copy between the two processes failed: {error}");
                self.lose(at.peer, LinkError::new(why));
            }
        }
        Outcome::Started
    }

    /// # Safety
    ///
    /// `into` must be writable.
    pub(super) unsafe fn read(&mut self, into: Span, from: Target) -> Outcome {
        self.cross(from, |gate, process, address| match gate.is_shut() {
            // SAFETY: the caller promises that `into` is writable.
            false => unsafe { single_copy::read(process, into, address) },
            true => Err(io::ErrorKind::ConnectionAborted.into()),
        })
    }

    /// # Safety
    ///
    /// `from` must be readable.
    pub(super) unsafe fn write(&mut self, from: Span, to: Target) -> Outcome {
        self.cross(to, |gate, process, address| match to.key & READ_ONLY {
            // SAFETY: the caller promises that `from` is readable.
            0 => unsafe { gate.write(process, from, address) },
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        })
    }

    #[cold]
    #[inline(never)]
    pub(super) fn refuse(&mut self, peer: PeerIndex, why: &str) -> Outcome {
        self.lose(peer, LinkError::new(why));
        Outcome::Started
    }

    /// Whether the neighbour is likely to have a message of this process's to read. Each counts once.
    pub(super) fn take_occupied(&mut self, peer: PeerIndex) -> bool {
        let lent = self
            .neighbour(peer)
            .and_then(|them| them.memory.lent.take());
        lent.is_some_and(|(index, word)| self.memory.lent.get(index).is_some_and(|it| it.1 == word))
    }

    /// The caller may not have polled for hours, and a dead neighbour's process number is reused.
    fn confirm_alive(&mut self, peer: PeerIndex) {
        let (all_heard, now) = (self.all_heard, Instant::now());
        if let Some(them) = self.neighbour(peer)
            // A connection is adopted after the look that finds it, so the first copy always asks.
            && (them.memory.confirmed).is_none_or(|it| it.max(all_heard) + CONFIRMATION_LIFE < now)
        {
            them.memory.confirmed = Some(now);
            self.hear(peer);
        }
    }

    pub(super) fn may_copy(&mut self, peer: PeerIndex, address: usize) -> Option<i32> {
        if let Some(known) = self.neighbour(peer)?.memory.process {
            return known;
        }
        let process = self.incoming(peer)?.control.pid;
        let allowed = single_copy::probe(process, address);
        if allowed
            .as_ref()
            .is_err_and(|it| it.raw_os_error() == Some(libc::EFAULT))
        {
            // This key is stale, which says nothing of the next.
            return None;
        }
        let allowed = allowed.inspect_err(|error| {
            log!(
                self.log,
                INFO,
                "large messages with peer {peer} go through the ring, as the kernel does not allow \
                 process_vm_readv ({error}); see kernel.yama.ptrace_scope or the seccomp profile"
            );
        });
        *self
            .neighbour(peer)?
            .memory
            .process
            .insert(allowed.ok().map(|()| process))
    }
}

impl RemoteMemory for ShmLink {
    unsafe fn register(&mut self, span: Span, access: Access<'_>) -> Result<Registered, LinkError> {
        let address = span.start().addr() as u64;
        match access {
            Access::Region(file) => {
                let file = file
                    .try_clone_to_owned()
                    .map_err(|error| refusal(explain(&error)))?;
                Ok(self.memory.regions.insert(file) as u64 | MAPPED)
            }
            _ if !self.memory.single_copy => Err(refusal("transport_shm_single_copy is false")),
            _ if address >= READ_ONLY => Err(refusal("its address is tagged")),
            Access::Read => Ok(self.memory.lend(span, address | READ_ONLY)),
            _ => Ok(self.memory.lend(span, address)),
        }
    }

    fn deregister(&mut self, registered: Registered) {
        self.memory
            .regions
            .try_remove((registered ^ MAPPED) as usize);
        if let Some((span, _)) = self.memory.lent.try_remove(registered as usize) {
            (self.memory.starts).remove(&(span.start().addr(), registered as usize));
        }
    }

    fn export(
        &mut self,
        registered: Registered,
        peer: PeerIndex,
        key: &mut Vec<u8>,
    ) -> Result<(), LinkError> {
        let is_region = registered & MAPPED != 0;
        // The ring holds the gate, by which the neighbour is cut off from this memory.
        self.connect(peer);
        let them = self.neighbours.get(peer);
        let to = them.and_then(|them| them.outgoing.as_ref());
        let to = to.ok_or_else(|| refusal("not connected"))?;
        let word = if is_region {
            let file = self.memory.regions.get((registered ^ MAPPED) as usize);
            let file = file.ok_or_else(|| refusal("not registered"))?;
            self.memory.exports += 1;
            (to.control.share(self.memory.exports, file.as_fd())).map_err(refusal)?;
            self.memory.exports
        } else {
            let lent = self.memory.lent.get(registered as usize);
            let word = lent.ok_or_else(|| refusal("not registered"))?.1;
            self.neighbours[peer].memory.lent =
                (word & READ_ONLY != 0).then_some((registered as usize, word));
            word
        };
        key.push(if is_region { REGION } else { ADDRESS });
        key.extend(word.to_ne_bytes());
        Ok(())
    }

    fn import(&mut self, peer: PeerIndex, key: &[u8]) -> Result<Imported, LinkError> {
        if self.incoming(peer).is_none() {
            // The key has come by another link.
            self.admit();
        }
        let word = key.get(1..).and_then(|word| word.try_into().ok());
        let imported = match (key.first(), word.map(u64::from_ne_bytes)) {
            (Some(&ADDRESS), Some(address)) if self.memory.single_copy && address < MAPPED => self
                .may_copy(peer, (address & !READ_ONLY) as usize)
                .map(|_| address),
            (Some(&REGION), Some(name)) => {
                // The file was sent before the frame that holds the key.
                self.hear(peer);
                self.neighbour(peer)
                    .and_then(|them| them.memory.claim(name))
            }
            _ => None,
        };
        let is_barred = (self.neighbour(peer)).is_some_and(|it| it.memory.process == Some(None));
        if (is_barred || !self.memory.single_copy)
            && let Some(ring) = self.reader(peer)
        {
            ring.advise(Ways::bar_kernel);
        }
        imported.ok_or_else(|| refusal("the neighbour's memory is out of reach"))
    }

    fn release(&mut self, peer: PeerIndex, key: Imported) {
        if let Some(them) = self.neighbour(peer) {
            them.memory.mappings.try_remove((key ^ MAPPED) as usize);
        }
    }

    unsafe fn put(&mut self, from: Span, to: Target, _token: u64) -> Outcome {
        let Some(into) = self.mapped(to, from.len()) else {
            // SAFETY: the caller promises that `from` is readable.
            return unsafe { self.write(from, to) };
        };
        fence(Ordering::Release);
        // SAFETY: `from` is readable, and `into` lies in a mapping that no reference points into.
        unsafe { copy_shared(from.start(), into.start(), from.len()) };
        Outcome::Done(0)
    }

    unsafe fn get(&mut self, into: Span, from: Target, token: u64) -> Outcome {
        let Some(source) = self.mapped(from, into.len()) else {
            // SAFETY: the caller's promise is passed on.
            return unsafe {
                match into.len() {
                    // It is over before the owner could begin to help.
                    ..=MAX_BODY => self.read(into, from),
                    _ => self.share_get(into, from, token),
                }
            };
        };
        // SAFETY: `into` is writable, and `source` lies in a mapping.
        unsafe { copy_shared(source.start(), into.start(), into.len()) };
        fence(Ordering::Acquire);
        Outcome::Done(0)
    }

    fn atomic(&mut self, operation: Atomic, at: Target, _token: u64) -> Outcome {
        let Some(word) = self.mapped(at, 8).filter(|_| at.offset.is_multiple_of(8)) else {
            return self.refuse(at.peer, "its memory is no longer what it stated");
        };
        // SAFETY: the word is aligned and lies in a mapping.
        Outcome::Done(operation.apply(unsafe { AtomicU64::from_ptr(word.start().cast()) }))
    }
}
