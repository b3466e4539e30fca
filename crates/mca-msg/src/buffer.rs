use mca_core::link::Span;

/// Memory that a non-blocking call takes, and its [`Completion`](crate::Completion) hands back.
///
/// A send carries all of it. A receive fills it from the start, and leaves its length alone.
#[derive(Debug, Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Its bytes in host memory.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Its bytes in host memory, to change.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }

    /// The vector that it was made from.
    #[inline]
    pub fn into_vec(self) -> Vec<u8> {
        self.0
    }

    /// Stays valid when the buffer is moved.
    #[inline]
    pub(crate) fn span(&mut self) -> Span {
        Span::new(self.0.as_mut_ptr(), self.0.len())
    }
}

impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}
