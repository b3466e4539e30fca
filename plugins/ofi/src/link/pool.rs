//! The memory that a provider works in: message and bounce buffers, and a context for each operation.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use mca_core::link::{LinkError, Span};

use crate::endpoint::{Endpoint, Local, Registration};
use crate::sys;

const BUFFERS_PER_SLAB: usize = 16;
/// How many bytes of idle bounce buffers are kept.
const IDLE_BOUNCES: usize = 16 << 20;
const ACCESS: u64 = sys::FI_SEND | sys::FI_RECV | sys::FI_READ;

/// A heap allocation that the provider may write to, so no reference to it is kept.
struct Lent<T: ?Sized>(NonNull<T>);

impl<T: ?Sized> Lent<T> {
    fn new(value: Box<T>) -> Self {
        Self(NonNull::from(Box::leak(value)))
    }
}

impl Lent<[u8]> {
    fn zeros(len: usize) -> Self {
        Self::new(vec![0; len].into_boxed_slice())
    }

    fn span(&self) -> Span {
        Span::new(self.0.as_ptr().cast(), self.0.len())
    }
}

impl<T: ?Sized> Drop for Lent<T> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the link shuts its endpoint first unless the provider is done with it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A long buffer that peers can read, and that the provider can read into.
pub(super) struct Bounce {
    registration: Registration,
    memory: Lent<[u8]>,
    /// Whether a peer that was cut may yet read it, so that it must last as long as the endpoint.
    pub(super) may_be_read: bool,
}

impl Bounce {
    pub(super) fn local(&self) -> Local {
        Local {
            span: self.memory.span(),
            descriptor: self.registration.descriptor(),
        }
    }

    pub(super) fn key(&self) -> u64 {
        self.registration.key()
    }
}

/// Message and bounce buffers, made as they are needed.
#[derive(Default)]
pub(super) struct Buffers {
    free: Vec<Local>,
    registrations: Vec<Registration>,
    slabs: Vec<Lent<[u8]>>,
    /// The length of each.
    len: usize,
    scratch: Option<Local>,
    bounces: Vec<Bounce>,
}

impl Buffers {
    #[inline]
    pub(super) fn take(&mut self, endpoint: &Endpoint) -> Result<Local, LinkError> {
        loop {
            match self.free.pop() {
                Some(buffer) => return Ok(buffer),
                None => self.grow(endpoint)?,
            }
        }
    }

    #[cold]
    fn grow(&mut self, endpoint: &Endpoint) -> Result<(), LinkError> {
        let len = endpoint.limits.frame;
        let slab = Lent::zeros(len * BUFFERS_PER_SLAB);
        let whole = slab.span();
        let mut descriptor = ptr::null_mut();
        if endpoint.limits.registers_local {
            // SAFETY: registrations are dropped before slabs.
            let registration = unsafe { endpoint.register(whole, ACCESS, false) }?;
            descriptor = registration.descriptor();
            self.registrations.push(registration);
        }
        self.slabs.push(slab);
        let spans = (0..BUFFERS_PER_SLAB).filter_map(|index| whole.part(index * len, len));
        self.free
            .extend(spans.map(|span| Local { span, descriptor }));
        self.scratch = self.scratch.or_else(|| self.free.pop());
        self.len = len;
        Ok(())
    }

    /// Where reads go whose bytes nobody wants. There is one once any buffer has been taken.
    pub(super) fn scratch(&self) -> Option<Local> {
        self.scratch
    }

    /// Takes back a buffer, however much of it was in use.
    #[inline]
    pub(super) fn give_back(&mut self, buffer: Local) {
        self.free.push(Local {
            span: Span::new(buffer.span.start(), self.len),
            ..buffer
        });
    }

    /// A bounce buffer of at least `len` bytes.
    pub(super) fn take_bounce(
        &mut self,
        endpoint: &Endpoint,
        len: usize,
    ) -> Result<Bounce, LinkError> {
        if let Some(at) = (self.bounces.iter()).rposition(|it| it.memory.span().len() >= len) {
            return Ok(self.bounces.remove(at));
        }
        let (memory, access) = (Lent::zeros(len), sys::FI_READ | sys::FI_REMOTE_READ);
        Ok(Bounce {
            // SAFETY: it is dropped before the memory.
            registration: unsafe { endpoint.register(memory.span(), access, false) }?,
            memory,
            may_be_read: false,
        })
    }

    /// Takes one back, and frees those that have been idle longest if there are too many.
    pub(super) fn give_back_bounce(&mut self, buffer: Bounce) {
        self.bounces.push(buffer);
        let mut idle = 0;
        let is_past_limit = |it: &Bounce| {
            idle += it.memory.span().len();
            idle > IDLE_BOUNCES && !it.may_be_read
        };
        if let Some(at) = self.bounces.iter().rposition(is_past_limit) {
            (self.bounces.extract_if(..=at, |it| !it.may_be_read)).for_each(drop);
        }
    }

    pub(super) fn deregister(&mut self) {
        self.registrations.clear();
    }
}

#[repr(C)]
struct Context {
    /// The provider's, under `FI_CONTEXT` and `FI_CONTEXT2`.
    scratch: sys::fi_context2,
    index: usize,
}

/// Operations by number, each with a context that stays where it is.
pub(super) struct Table<T> {
    entries: Vec<(Lent<Context>, Option<T>)>,
    free: Vec<usize>,
}

impl<T> Table<T> {
    pub(super) fn new() -> Self {
        Self {
            entries: Vec::new(),
            free: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, value: T) -> usize {
        let index = self.free.pop().unwrap_or_else(|| {
            let index = self.entries.len();
            self.entries.push((
                Lent::new(Box::new(Context {
                    scratch: Default::default(),
                    index,
                })),
                None,
            ));
            index
        });
        self.entries[index].1 = Some(value);
        index
    }

    #[inline]
    pub(super) fn get(&mut self, index: usize) -> Option<&mut T> {
        self.entries.get_mut(index)?.1.as_mut()
    }

    #[inline]
    pub(super) fn remove(&mut self, index: usize) -> Option<T> {
        let value = self.entries.get_mut(index)?.1.take()?;
        self.free.push(index);
        Some(value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().filter_map(|entry| entry.1.as_ref())
    }

    /// The numbers of the operations that pass `test`.
    pub(super) fn find(&self, test: impl Fn(&T) -> bool) -> Vec<usize> {
        let passes = |&index: &usize| self.entries[index].1.as_ref().is_some_and(&test);
        (0..self.entries.len()).filter(passes).collect()
    }

    #[inline]
    pub(super) fn context(&self, index: usize) -> *mut c_void {
        self.entries[index].0.0.as_ptr().cast()
    }

    /// The number of the operation that has this context.
    ///
    /// # Safety
    ///
    /// `context` must come from [`Self::context`] of a table that still exists.
    #[inline]
    pub(super) unsafe fn index(context: NonNull<c_void>) -> usize {
        // SAFETY: the caller's promise. The provider leaves this field alone.
        unsafe { (*context.cast::<Context>().as_ptr()).index }
    }
}
