//! Asks a question in a short-lived child, so that the answer leaves no trace in this process.
#![allow(unsafe_code)]

use std::io::{self, BufRead, BufReader, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::time::Duration;

/// A driver that has let its GPUs sleep takes some seconds to wake each.
const PATIENCE: Duration = Duration::from_secs(120);

/// What `question` returns in a child. It must take no lock that another thread may hold, but the allocator's.
pub(crate) fn ask(
    question: impl FnOnce() -> Result<String, String>,
) -> io::Result<Result<String, String>> {
    let (ours, mut theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(PATIENCE))?;
    // SAFETY: the child runs only `question`, for which the C library makes the allocator and the loader safe, and
    // leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        block_signals();
        let _ = catch_unwind(AssertUnwindSafe(|| match question() {
            Ok(answer) => write!(theirs, "+{answer}\0"),
            Err(cause) => write!(theirs, "-{cause}\0"),
        }));
        // SAFETY: it ends the child without running the host's destructors.
        unsafe { libc::_exit(0) };
    } else if child < 0 {
        return Err(io::Error::last_os_error());
    }
    drop(theirs);
    // Another thread's child may hold the far end open, so the answer marks its own end.
    let mut reply = Vec::new();
    let outcome = BufReader::new(ours).read_until(0, &mut reply);
    if outcome.is_err() {
        // SAFETY: this takes no pointer. The child still holds its socket, so the id is still its own.
        unsafe { libc::kill(child, libc::SIGKILL) };
    }
    // SAFETY: a null status is allowed. It fails harmlessly if the host reaps all children itself.
    while unsafe { libc::waitpid(child, ptr::null_mut(), 0) } < 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    match &reply[..] {
        [b'+', answer @ .., 0] => Ok(Ok(text(answer))),
        [b'-', cause @ .., 0] => Ok(Err(text(cause))),
        _ if outcome.is_err() => Err(io::Error::other(format!(
            "it gave no answer in {PATIENCE:?}"
        ))),
        _ => Err(io::Error::other("it died")),
    }
}

/// The host's handlers must not run a second time here, as they would for a signal to the process group.
fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: the set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(libc::SIG_BLOCK, all.as_ptr(), ptr::null_mut());
    }
}
