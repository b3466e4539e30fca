//! Loading UCX, and keeping it quiet.

#![allow(unsafe_code)]

#[rustfmt::skip]
#[allow(warnings, unreachable_pub, unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::Mutex;
use std::{mem, ptr};

use libc::{FILE, sockaddr};
use libloading::os::unix;
use mca_core::{Log, log};

pub(crate) use bindings::*;

use crate::settings::LIBRARY;

/// Every ABI that UCX supports passes a `va_list` as one pointer.
#[allow(non_camel_case_types)]
type ucs_log_func_t = unsafe extern "C" fn(
    *const c_char,
    c_uint,
    *const c_char,
    ucs_log_level_t,
    *const c_void,
    *const c_char,
    *mut c_void,
) -> ucs_log_func_rc_t;

unsafe extern "C" {
    fn vsnprintf(
        text: *mut c_char,
        size: usize,
        format: *const c_char,
        arguments: *mut c_void,
    ) -> c_int;
}

/// Major, minor and release number.
pub(crate) type Version = [u32; 3];

/// A loaded UCX that is new enough.
pub(crate) struct Library {
    pub(crate) api: Ucp,
    pub(crate) version: Version,
}

/// Opens libucp for good: it patches libc and starts threads, so it can never be unloaded.
fn open(path: &str) -> Result<(unix::Library, Version), libloading::Error> {
    // SAFETY: with no new action, `sigaction` only fills in a plain C struct.
    let handlers: [libc::sigaction; 32] = std::array::from_fn(|signal| unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal as c_int, ptr::null(), &mut action);
        action
    });
    // SAFETY: loading UCX runs its constructors, which is what was asked for.
    let library = unsafe { unix::Library::open(Some(path), libc::RTLD_NOW | libc::RTLD_NODELETE) };
    for signal in [
        libc::SIGHUP,
        libc::SIGILL,
        libc::SIGBUS,
        libc::SIGFPE,
        libc::SIGSEGV,
    ] {
        // SAFETY: this puts back the action that was there a moment ago.
        unsafe { libc::sigaction(signal, &handlers[signal as usize], ptr::null_mut()) };
    }
    let library = library?;
    let mut version = [0; 3];
    let [major, minor, release] = &mut version;
    // SAFETY: every UCX has this signature for it.
    unsafe {
        library.get::<unsafe extern "C" fn(*mut u32, *mut u32, *mut u32)>(b"ucp_get_version")?(
            major, minor, release,
        )
    };
    Ok((library, version))
}

/// The version of the UCX at `path`, however old.
pub(crate) fn version(path: &str) -> Option<Version> {
    open(path).ok().map(|(_, version)| version)
}

impl Library {
    /// An error names the cause and the remedy.
    pub(crate) fn load(path: &str) -> Result<Self, String> {
        let remedy = format!(
            "install UCX {UCP_API_MAJOR}.{UCP_API_MINOR} or later, or name its libucp in {LIBRARY}"
        );
        let unusable = |error| format!("UCX does not load ({error}): {remedy}");
        let (library, version) = open(path).map_err(unusable)?;
        if let [major, minor, _] = version
            && (major, minor) < (UCP_API_MAJOR, UCP_API_MINOR)
        {
            return Err(format!(
                "{path} is UCX {major}.{minor}, which is too old: {remedy}"
            ));
        }
        // SAFETY: UCX keeps its ABI, and this one is no older than the bindings.
        let api = unsafe { Ucp::from_library(library) }.map_err(unusable)?;
        let library = Self { api, version };
        library.listen();
        Ok(library)
    }

    /// UCX logs to stdout. Unless the user directs its log, take what it says during our calls.
    fn listen(&self) {
        // UCX has room for few handlers and cannot remove a chosen one, so each copy gets ours once.
        static LISTENING: Mutex<Vec<usize>> = Mutex::new(Vec::new());
        let directed = ["UCX_LOG_LEVEL", "UCX_LOG_FILE"]
            .iter()
            .any(|name| std::env::var_os(name).is_some());
        let copy = self.api.ucs_log_push_handler as usize;
        if let Ok(mut listening) = LISTENING.lock()
            && !directed
            && !listening.contains(&copy)
        {
            listening.push(copy);
            // SAFETY: `overhear` has the handler's signature, and plugins are never unloaded.
            unsafe { self.api.ucs_log_push_handler(overhear) };
        }
    }

    /// `UCX 1.22.0`.
    pub(crate) fn name(&self) -> String {
        let [major, minor, release] = self.version;
        format!("UCX {major}.{minor}.{release}")
    }

    /// A status in UCX's words.
    pub(crate) fn explain(&self, status: ucs_status_t) -> String {
        // SAFETY: it returns a static string for any status.
        unsafe { CStr::from_ptr(self.api.ucs_status_string(status)) }
            .to_string_lossy()
            .into_owned()
    }

    /// Whether UCX hears of unmapped memory through the hooks that it has. This installs none.
    pub(crate) fn sees_unmapping(&self) -> bool {
        // SAFETY: it maps and unmaps memory of its own.
        unsafe { self.api.ucm_test_events(UCM_EVENT_VM_UNMAPPED as c_int) == UCS_OK }
    }
}

thread_local! {
    static LISTENER: Cell<*const Listener> = const { Cell::new(ptr::null()) };
}

/// Receives UCX's log lines on behalf of one context.
pub(crate) struct Listener {
    pub(crate) log: Log,
    last_error: RefCell<Option<String>>,
}

impl Listener {
    pub(crate) fn new(log: Log) -> Self {
        Self {
            log,
            last_error: RefCell::new(None),
        }
    }

    /// Runs `call`, and takes what UCX logs on this thread meanwhile.
    #[inline]
    pub(crate) fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        struct Restore(*const Listener);
        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                LISTENER.set(self.0);
            }
        }
        let _restore = Restore(LISTENER.replace(self));
        call()
    }

    /// The last error that UCX logged, which often says more than its status.
    pub(crate) fn take_error(&self) -> Option<String> {
        self.last_error.take()
    }
}

unsafe extern "C" fn overhear(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: ucs_log_level_t,
    _component: *const c_void,
    format: *const c_char,
    arguments: *mut c_void,
) -> ucs_log_func_rc_t {
    // SAFETY: the pointer is set only while `during` borrows the listener.
    let Some(listener) =
        (unsafe { LISTENER.get().as_ref() }).filter(|_| level != UCS_LOG_LEVEL_FATAL)
    else {
        return UCS_LOG_FUNC_RC_CONTINUE;
    };
    let mut text = [0u8; 1024];
    // SAFETY: UCX passes a format with its arguments, and the size is the buffer's.
    unsafe { vsnprintf(text.as_mut_ptr().cast(), text.len(), format, arguments) };
    let text = CStr::from_bytes_until_nul(&text)
        .unwrap_or_default()
        .to_string_lossy();
    // A mistyped `UCX_*` variable is the user's to hear of. The rest comes again as a typed error.
    if text.starts_with("unused env") {
        log!(listener.log, WARN, "UCX: {text}");
    } else {
        log!(listener.log, INFO, "UCX: {text}");
    }
    if level == UCS_LOG_LEVEL_ERROR {
        listener.last_error.replace(Some(text.into_owned()));
    }
    UCS_LOG_FUNC_RC_STOP
}
