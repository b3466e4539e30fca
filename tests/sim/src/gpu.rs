//! A simulated GPU. The CPU faults on its addresses, and its copies and kernels happen as late as they may.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use mca_core::gpu::{DmaBuf, Fence, GpuContext, GpuDriver, Location, Mapping};
use mca_core::link::Span;
use mca_runtime::{DeviceBuffer, Gpu};

/// Set in an address on the GPU.
const DEVICE: usize = 1 << 62;

pub(crate) fn is_on_gpu(span: Span) -> bool {
    span.start().addr() & DEVICE != 0
}

/// Where a card or a copy engine finds the bytes.
pub(crate) fn bus_address(span: Span) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(span.start().addr() & !DEVICE)
}

fn overlap(a: Span, b: Span) -> bool {
    let (from, to) = (a.start().addr(), b.start().addr());
    from.max(to) < (from + a.len()).min(to + b.len())
}

struct Allocation {
    /// A mapping keeps them too.
    bytes: Arc<Vec<u8>>,
    span: Span,
    serial: u64,
}

enum Deed {
    Copy(Span, Span),
    Kernel(Span, Vec<u8>),
}

/// Deeds in order, of which this many are done.
#[derive(Default)]
struct Stream(VecDeque<Deed>, u64);

impl Stream {
    fn run_to(&mut self, mark: u64) {
        while self.1 < mark
            && let Some(deed) = self.0.pop_front()
        {
            self.1 += 1;
            match deed {
                // SAFETY: memory is not freed while a deed names it.
                Deed::Copy(from, to) => unsafe {
                    bus_address(to).copy_from(bus_address(from), to.len())
                },
                // SAFETY: as above.
                Deed::Kernel(to, bytes) => unsafe {
                    bus_address(to).copy_from(bytes.as_ptr(), to.len())
                },
            }
        }
    }

    fn end(&self) -> u64 {
        self.1 + self.0.len() as u64
    }
}

/// The driver's state, and what a test may see or set of it.
pub struct Card {
    random: Rng,
    allocations: BTreeMap<usize, Allocation>,
    serial: u64,
    /// The program's, and the driver's own.
    streams: [Stream; 2],
    /// Whether the program's stream stands still.
    pub is_held: bool,
    /// Whether every copy fails.
    pub is_broken: bool,
    /// How many exports and imports in 256 are refused.
    pub refusals: u8,
    /// How many mappings are open.
    pub mappings: usize,
    /// How many there have ever been.
    pub imports: usize,
    /// How often memory was freed while it was mapped.
    pub early_frees: usize,
    /// The most bytes that have been pinned at once.
    pub most_pinned: usize,
}

impl Card {
    /// How many allocations are on the GPU.
    pub fn allocations(&self) -> usize {
        (self.allocations.values().filter(|it| is_on_gpu(it.span))).count()
    }

    fn is_copying(&self, span: Span) -> bool {
        let mut copies = self.streams[1].0.iter();
        copies.any(
            |it| matches!(*it, Deed::Copy(from, to) if overlap(from, span) || overlap(to, span)),
        )
    }

    fn around(&self, span: Span) -> Option<&Allocation> {
        let start = span.start().addr();
        let (&base, found) = self.allocations.range(..=start).next_back()?;
        found.span.part(start - base, span.len()).map(|_| found)
    }

    fn may(&mut self) -> Result<(), String> {
        (self.random.u8(..) >= self.refusals)
            .then_some(())
            .ok_or("refused".into())
    }
}

/// One GPU, which all nodes share.
#[derive(Clone)]
pub struct SimulatedGpu(Arc<Mutex<Card>>);

impl SimulatedGpu {
    /// `seed` decides its delays and refusals.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Card {
            random: Rng::with_seed(seed),
            allocations: BTreeMap::new(),
            serial: 0,
            streams: Default::default(),
            is_held: false,
            is_broken: false,
            refusals: 0,
            mappings: 0,
            imports: 0,
            early_frees: 0,
            most_pinned: 0,
        })))
    }

    /// Its state.
    pub fn card(&self) -> MutexGuard<'_, Card> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// As a context would open it.
    pub fn open(&self) -> Gpu {
        Gpu::new(Arc::new(self.clone()))
    }

    /// Queues a kernel that fills the buffer with `bytes`.
    pub fn launch(&self, buffer: &DeviceBuffer, bytes: &[u8]) {
        assert_eq!(buffer.len(), bytes.len());
        (self.card().streams[0].0).push_back(Deed::Kernel(span_of(buffer), bytes.to_vec()));
    }

    /// What a kernel that was queued now would find in a buffer that has been handed back.
    pub fn contents(&self, buffer: &DeviceBuffer) -> Vec<u8> {
        assert!(!self.card().is_copying(span_of(buffer)), "a copy goes on");
        let mut bytes = vec![0; buffer.len()];
        buffer.read(0, &mut bytes).expect("the GPU works");
        bytes
    }

    fn mark(&self, stream: usize) -> Box<dyn Fence> {
        let mark = self.card().streams[stream].end();
        Box::new(Mark(self.clone(), stream, mark))
    }
}

fn span_of(buffer: &DeviceBuffer) -> Span {
    Span::new(
        std::ptr::without_provenance_mut(buffer.address()),
        buffer.len(),
    )
}

struct Mark(SimulatedGpu, usize, u64);

impl Fence for Mark {
    fn has_passed(&self) -> Result<bool, String> {
        let card = &mut *self.0.card();
        if card.random.u8(..3) == 0 && !(card.is_held && self.1 == 0) {
            card.streams[self.1].run_to(self.2);
        }
        Ok(card.streams[self.1].1 >= self.2)
    }

    fn wait(&self) -> Result<(), String> {
        let card = &mut *self.0.card();
        assert!(!(card.is_held && self.1 == 0), "it would wait for ever");
        card.streams[self.1].run_to(self.2);
        Ok(())
    }
}

struct Mapped(SimulatedGpu, Span, #[expect(dead_code)] Arc<Vec<u8>>);

impl Mapping for Mapped {
    fn span(&self) -> Span {
        self.1
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.0.card().mappings -= 1;
    }
}

impl GpuContext for SimulatedGpu {
    fn ordinal(&self) -> u32 {
        0
    }

    fn open_to_cards(&self, _: Span) -> Result<Option<DmaBuf>, String> {
        self.card().may().map(|()| None)
    }

    fn enter(&self, call: &mut dyn FnMut()) -> Result<(), String> {
        call();
        Ok(())
    }
}

// SAFETY: its table keeps what it allocates, and a mark passes once its deeds are done.
unsafe impl GpuDriver for SimulatedGpu {
    fn allocate(&self, len: usize, location: Location) -> Result<Span, String> {
        let (mut bytes, card) = (vec![0; len], &mut *self.card());
        let start = bytes.as_mut_ptr().expose_provenance();
        let start = start
            | if location == Location::Device {
                DEVICE
            } else {
                0
            };
        let span = Span::new(std::ptr::with_exposed_provenance_mut(start), len);
        card.serial += 1;
        let (bytes, serial) = (Arc::new(bytes), card.serial);
        card.allocations.insert(
            start,
            Allocation {
                bytes,
                span,
                serial,
            },
        );
        let pinned = card.allocations.range(..DEVICE).map(|it| it.1.span.len());
        card.most_pinned = card.most_pinned.max(pinned.sum());
        Ok(span)
    }

    unsafe fn free(&self, span: Span, _: Location) {
        let card = &mut *self.card();
        let end = card.streams[0].end();
        card.streams[0].run_to(end);
        let freed = card.allocations.remove(&span.start().addr());
        match Arc::strong_count(&freed.expect("it was allocated").bytes) {
            1 => assert!(!card.is_copying(span), "freed under a copy"),
            _ => card.early_frees += 1,
        }
    }

    fn check(&self, span: Span) -> Result<(), String> {
        let is_known = is_on_gpu(span) && self.card().around(span).is_some();
        is_known.then_some(()).ok_or("it is not GPU memory".into())
    }

    unsafe fn fence(&self, _: usize) -> Result<Box<dyn Fence>, String> {
        Ok(self.mark(0))
    }

    unsafe fn copy(&self, from: Span, to: Span) -> Result<Box<dyn Fence>, String> {
        assert!(from.len() == to.len() && !to.is_empty());
        if self.card().is_broken {
            return Err("the GPU has fallen off the bus".into());
        }
        self.card().streams[1].0.push_back(Deed::Copy(from, to));
        Ok(self.mark(1))
    }

    fn export(&self, span: Span) -> Result<Vec<u8>, String> {
        let card = &mut *self.card();
        card.may()?;
        let serial = card.around(span).expect("it is allocated").serial;
        let [start, len] = [span.start().addr(), span.len()].map(|it| it as u64);
        // The last word keeps a damaged key from naming other memory.
        let words = [
            start,
            len,
            serial,
            (start ^ len << 20 ^ serial << 40).swap_bytes(),
        ];
        Ok(words.map(u64::to_le_bytes).concat())
    }

    fn import(&self, key: &[u8]) -> Result<Box<dyn Mapping>, String> {
        let card = &mut *self.card();
        card.may()?;
        let words = key.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let [start, len, serial, check] = Vec::from_iter(words)[..] else {
            return Err("not a key".into());
        };
        let span = Span::new(
            std::ptr::without_provenance_mut(start as usize),
            len as usize,
        );
        let is_whole = check == (start ^ len << 20 ^ serial << 40).swap_bytes();
        let found = card
            .around(span)
            .filter(|it| is_whole && it.serial == serial);
        let bytes = Arc::clone(&found.ok_or("its memory has gone")?.bytes);
        (card.mappings, card.imports) = (card.mappings + 1, card.imports + 1);
        Ok(Box::new(Mapped(self.clone(), span, bytes)))
    }
}
