//! What any thread leaves for one that has the GIL. It has no lock, which a fork could find held.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub(crate) struct Pile<T>(AtomicPtr<Node<T>>);

pub(crate) struct Node<T> {
    pub(crate) value: T,
    below: *mut Self,
}

// SAFETY: `below` is used only while a pile has the node.
unsafe impl<T: Send> Send for Node<T> {}

impl<T> Node<T> {
    pub(crate) fn new(value: T) -> Box<Self> {
        let below = ptr::null_mut();
        Box::new(Self { value, below })
    }
}

impl<T: Send> Pile<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub(crate) fn push(&self, node: Box<Node<T>>) {
        let node = Box::into_raw(node);
        self.0.update(Release, Relaxed, |top| {
            // SAFETY: nobody else has the node until this succeeds.
            unsafe { (*node).below = top };
            node
        });
    }

    /// All that is there, the latest first.
    #[inline]
    pub(crate) fn take(&self) -> impl Iterator<Item = Box<Node<T>>> {
        let mut top = self.0.load(Relaxed);
        if !top.is_null() {
            top = self.0.swap(ptr::null_mut(), Acquire);
        }
        std::iter::from_fn(move || {
            // SAFETY: `push` leaked it, and the swap has made the whole chain ours.
            let node = (!top.is_null()).then(|| unsafe { Box::from_raw(top) })?;
            top = node.below;
            Some(node)
        })
    }
}
