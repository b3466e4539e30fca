//! Keeps the host's signal handlers from libraries that take them over when they load.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Where the code of programs and libraries lies.
type Code = Vec<Range<usize>>;

/// The code that guarded calls have loaded. Dispositions belong to the whole process, so the calls also take turns:
/// one thread could otherwise save the handlers that a library has just put in on another, and restore those.
static GUESTS: Mutex<Code> = Mutex::new(Vec::new());

/// Runs `call`, then undoes what the libraries that it loads did to signals. It must not be nested.
///
/// A handler that another thread sets meanwhile stays, as it lies in the host's own code. Nothing tells who
/// ignored a signal or gave it its default, so that is undone.
pub(crate) fn keeping_signals<T>(call: impl FnOnce() -> T) -> T {
    let _saved = Saved {
        guests: GUESTS.lock().unwrap_or_else(PoisonError::into_inner),
        code: loaded_code(),
        actions: (1..=libc::SIGRTMAX())
            .filter_map(|signal| Some((signal, disposition(signal)?)))
            .collect(),
    };
    call()
}

/// Restores on drop, so on unwinding too.
struct Saved {
    guests: MutexGuard<'static, Code>,
    code: Code,
    actions: Vec<(libc::c_int, libc::sigaction)>,
}

impl Drop for Saved {
    fn drop(&mut self) {
        let (hosts, guests) = (loaded_code().into_iter())
            .partition::<Code, _>(|part| self.code.contains(part) && !self.guests.contains(part));
        *self.guests = guests;
        for (signal, before) in &self.actions {
            let is_taken = |now: libc::sigaction| {
                (now.sa_sigaction, now.sa_flags) != (before.sa_sigaction, before.sa_flags)
                    && !hosts.iter().any(|part| part.contains(&now.sa_sigaction))
            };
            if disposition(*signal).is_some_and(is_taken) {
                // SAFETY: `before` is what the kernel reported for this signal a moment ago.
                unsafe { libc::sigaction(*signal, before, ptr::null_mut()) };
            }
        }
    }
}

fn loaded_code() -> Code {
    unsafe extern "C" fn add(
        object: *mut libc::dl_phdr_info,
        _: usize,
        code: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the loader passes a valid description, and the pointer that it was given below.
        let (object, code) = unsafe { (&*object, &mut *code.cast::<Code>()) };
        // SAFETY: that is how many headers the object has.
        let headers =
            unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        for header in headers
            .iter()
            .filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0)
        {
            let start = object.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            code.push(start..start + header.p_memsz as usize);
        }
        0
    }
    let mut code = Code::new();
    // SAFETY: `add` takes the pointer for what it is, and does not keep it.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut code).cast()) };
    code
}

fn disposition(signal: libc::c_int) -> Option<libc::sigaction> {
    let mut action = MaybeUninit::zeroed();
    // SAFETY: with a null new action this only reads, into memory of the right type, for which all
    // zeros are valid too.
    unsafe {
        (libc::sigaction(signal, ptr::null(), action.as_mut_ptr()) == 0)
            .then(|| action.assume_init())
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;
    use std::process::Command;

    use super::*;

    const LIBRARY: &str = "#include <signal.h>
        static void handle(int number) { (void)number; }
        __attribute__((constructor)) void take(void) { signal(SIGURG, handle); }";

    extern "C" fn hosts(_: libc::c_int) {}

    #[test]
    fn a_librarys_handler_is_undone_and_another_threads_stays() {
        let Some(cc) = mca_testkit::program("cc") else {
            return;
        };
        let folder = tempfile::tempdir().unwrap();
        let [source, built] = ["taker.c", "taker.so"].map(|name| folder.path().join(name));
        std::fs::write(&source, LIBRARY).unwrap();
        let made = Command::new(cc)
            .args(["-shared", "-fPIC", "-o"])
            .args([&built, &source])
            .status();
        assert!(made.unwrap().success());
        let path = CString::new(built.to_str().unwrap()).unwrap();
        let handler = |signal| disposition(signal).unwrap().sa_sigaction;
        let hosts = hosts as *const () as libc::sighandler_t;

        let library = keeping_signals(|| {
            // SAFETY: the handler does nothing, and no other test uses the signal.
            let set = move || unsafe { libc::signal(libc::SIGRTMAX(), hosts) };
            std::thread::spawn(set).join().unwrap();
            // SAFETY: the library is the one above.
            unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }
        });
        assert!(!library.is_null());
        assert_eq!(
            (handler(libc::SIGRTMAX()), handler(libc::SIGURG)),
            (hosts, libc::SIG_DFL)
        );

        // SAFETY: that is the type of `take`.
        let take: extern "C" fn() =
            unsafe { std::mem::transmute(libc::dlsym(library, c"take".as_ptr())) };
        keeping_signals(|| take());
        assert_eq!(handler(libc::SIGURG), libc::SIG_DFL, "in a later call too");
    }
}
