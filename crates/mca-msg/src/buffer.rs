//! The caller's memory, while a request has it.

#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;
use mca_core::link::Span;

/// Memory that a request takes, and its [`Completion`](crate::Completion) hands back. Making one
/// copies nothing.
///
/// A send carries all of it. A receive fills it from the start, and leaves its length alone.
///
/// ```
/// # use mca_msg::Buffer;
/// let mut front = Buffer::typed(vec![1.0f32, 2.0, 3.0]);
/// let back = front.split_off(4).unwrap();
/// assert_eq!(back.as_slice::<f32>(), Some(&[2.0, 3.0][..]));
/// drop(back);
/// assert_eq!(front.into_owner::<Vec<f32>>().unwrap(), [1.0, 2.0, 3.0]);
/// ```
pub struct Buffer(Storage);

enum Storage {
    Vec(Vec<u8>),
    Part(Box<Part>),
}

/// Some of an owner's bytes. A writable part overlaps no other.
struct Part {
    span: Span,
    is_writable: bool,
    owner: Arc<Owner>,
}

/// A value that is neither moved nor touched while parts of its memory are in use. It is not kept
/// as a `Box`, since moving one would invalidate pointers into it.
struct Owner(NonNull<dyn Any + Send>);

// SAFETY: the value is `Send`, and a shared `Owner` gives no access to it.
unsafe impl Send for Owner {}
// SAFETY: as above.
unsafe impl Sync for Owner {}
impl UnwindSafe for Owner {}
impl RefUnwindSafe for Owner {}

impl Owner {
    fn into_box(self) -> Box<dyn Any + Send> {
        // SAFETY: it was leaked from a box, and `self` will not free it again.
        unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: it was leaked from a box, and no part is left.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Buffer {
    /// A vector of numbers or other plain data. [`Self::into_owner`] gives it back.
    pub fn typed<T: Pod + Send>(items: Vec<T>) -> Self {
        Self::owning(items, true, |items| {
            span_of_mut(bytemuck::cast_slice_mut(items))
        })
    }

    /// Memory that `owner` keeps, such as a tensor, a mapped file or a pool's page.
    pub fn from_owner(owner: impl AsMut<[u8]> + Send + 'static) -> Self {
        Self::owning(owner, true, |owner| span_of_mut(owner.as_mut()))
    }

    /// Memory that others may read meanwhile, such as an `Arc<[f32]>` or `bytes::Bytes`. It can be
    /// sent, put and exposed, but not received into.
    pub fn shared<T: Pod>(owner: impl AsRef<[T]> + Send + 'static) -> Self {
        Self::owning(owner, false, |owner| {
            span_of(bytemuck::cast_slice((*owner).as_ref()))
        })
    }

    fn owning<T: Send + 'static>(value: T, is_writable: bool, bytes: fn(&mut T) -> Span) -> Self {
        let mut value = NonNull::from(Box::leak(Box::new(value)));
        let owner = Arc::new(Owner(value));
        // SAFETY: this is the one borrow of the value until the last part has gone.
        let span = bytes(unsafe { value.as_mut() });
        Self(Storage::Part(Box::new(Part {
            span,
            is_writable,
            owner,
        })))
    }

    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes().len()
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its bytes in host memory.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Storage::Vec(bytes) => bytes,
            // SAFETY: the owner keeps them, and only this part can write them.
            Storage::Part(part) => unsafe { bytes_of(part.span) },
        }
    }

    /// Its bytes in host memory, to change. A [shared](Self::shared) buffer becomes a copy first.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        if !self.is_writable() {
            *self = self.bytes().to_vec().into();
        }
        let span = self.span();
        // SAFETY: they are writable, and no other part overlaps them.
        unsafe { std::slice::from_raw_parts_mut(span.start(), span.len()) }
    }

    /// Its bytes as items, unless their length or alignment does not suit.
    pub fn as_slice<T: Pod>(&self) -> Option<&[T]> {
        bytemuck::try_cast_slice(self.bytes()).ok()
    }

    /// As [`Self::as_slice`], to change.
    pub fn as_mut_slice<T: Pod>(&mut self) -> Option<&mut [T]> {
        bytemuck::try_cast_slice_mut(self.bytes_mut()).ok()
    }

    /// Narrows it to this range of its bytes. It still keeps the whole owner.
    ///
    /// # Errors
    /// The buffer as it was, if the range does not lie inside it.
    pub fn slice(mut self, range: impl RangeBounds<usize>) -> Result<Self, Self> {
        let bounds: (Bound<_>, Bound<_>) =
            (range.start_bound().cloned(), range.end_bound().cloned());
        let Some(inside) = self.bytes().get(bounds) else {
            return Err(self);
        };
        let (offset, len) = (
            inside.as_ptr().addr() - self.bytes().as_ptr().addr(),
            inside.len(),
        );
        let part = self.as_part();
        part.span = part.span.part(offset, len).unwrap_or(part.span);
        Ok(self)
    }

    /// Cuts off the bytes from `at` on, so that two requests can use one owner's memory at once.
    /// `None` if it is shorter than that.
    pub fn split_off(&mut self, at: usize) -> Option<Self> {
        let rest = self.len().checked_sub(at)?;
        let part = self.as_part();
        let span = part.span.part(at, rest)?;
        part.span = part.span.part(0, at)?;
        Some(Self(Storage::Part(Box::new(Part {
            span,
            is_writable: part.is_writable,
            owner: Arc::clone(&part.owner),
        }))))
    }

    fn as_part(&mut self) -> &mut Part {
        if let Storage::Vec(bytes) = &mut self.0 {
            *self = Self::typed(std::mem::take(bytes));
        }
        match &mut self.0 {
            Storage::Part(part) => part,
            Storage::Vec(_) => unreachable!("it has just become a part"),
        }
    }

    /// The whole value that it was made from.
    ///
    /// # Errors
    /// The buffer as it was, if that is not a `T` or another part of it is still in use.
    pub fn into_owner<T: 'static>(mut self) -> Result<T, Self> {
        let owner = Arc::get_mut(&mut self.as_part().owner);
        // SAFETY: no other part exists, and asking for the type reads none of the value.
        if !owner.is_some_and(|owner| unsafe { owner.0.as_ref() }.is::<T>()) {
            return Err(self);
        }
        let owner = Arc::clone(&self.as_part().owner);
        drop(self);
        let value = Arc::into_inner(owner).and_then(|owner| owner.into_box().downcast().ok());
        value.map(|value| *value).ok_or_else(Self::default)
    }

    /// The `Vec<u8>` that it was made from, or else a copy of its bytes.
    #[inline]
    pub fn into_vec(mut self) -> Vec<u8> {
        match &mut self.0 {
            Storage::Vec(bytes) => std::mem::take(bytes),
            Storage::Part(_) => self.bytes().to_vec(),
        }
    }

    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        match &self.0 {
            Storage::Vec(_) => true,
            Storage::Part(part) => part.is_writable,
        }
    }

    /// Whether dropping it may run the caller's code.
    pub(crate) fn is_foreign(&self) -> bool {
        matches!(self.0, Storage::Part(_))
    }

    /// Stays valid when the buffer is moved.
    #[inline]
    pub(crate) fn span(&mut self) -> Span {
        match &mut self.0 {
            Storage::Vec(bytes) => Span::new(bytes.as_mut_ptr(), bytes.len()),
            Storage::Part(part) => part.span,
        }
    }
}

#[inline]
pub(crate) fn span_of(bytes: &[u8]) -> Span {
    Span::new(bytes.as_ptr().cast_mut(), bytes.len())
}

#[inline]
pub(crate) fn span_of_mut(bytes: &mut [u8]) -> Span {
    Span::new(bytes.as_mut_ptr(), bytes.len())
}

/// # Safety
///
/// `span` must be readable, and written by nothing, for `'a`.
#[inline]
pub(crate) unsafe fn bytes_of<'a>(span: Span) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(span.start(), span.len()) }
}

impl Default for Buffer {
    #[inline]
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self(Storage::Vec(bytes))
    }
}

/// A [shared](Buffer::shared) buffer.
impl<T: Pod + Send + Sync> From<Arc<[T]>> for Buffer {
    fn from(items: Arc<[T]>) -> Self {
        Self::shared(items)
    }
}

/// A [shared](Buffer::shared) buffer.
impl<T: Pod + Send + Sync> From<Arc<Vec<T>>> for Buffer {
    fn from(items: Arc<Vec<T>>) -> Self {
        Self::owning(items, false, |items| span_of(bytemuck::cast_slice(items)))
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len())
    }
}

#[cfg(test)]
mod tests;
