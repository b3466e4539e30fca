//! The few calls of libpmix that an exchange needs. The PMIx standard's ABI fixes their layouts.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use libloading::Library;
use mca_core::Patience;

type Status = c_int;

const SUCCESS: Status = 0;
const OPERATION_SUCCEEDED: Status = -157;
const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[repr(C)]
#[derive(Clone, Copy)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes {
    start: *mut u8,
    len: usize,
}

#[repr(C)]
union Data {
    flag: bool,
    uint32: u32,
    bytes: Bytes,
    widest: [usize; 3],
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Value {
    fn new(kind: u16) -> Self {
        let data = Data { widest: [0; 3] };
        Self { kind, data }
    }
}

type Callback = unsafe extern "C" fn(Status, *mut c_void);
type ValueCallback = unsafe extern "C" fn(Status, *mut Value, *mut c_void);

struct Api {
    init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> Status,
    finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    commit: unsafe extern "C" fn() -> Status,
    fence_nb: unsafe extern "C" fn(
        *const Proc,
        usize,
        *const Info,
        usize,
        Callback,
        *mut c_void,
    ) -> Status,
    get: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> Status,
    get_nb: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        ValueCallback,
        *mut c_void,
    ) -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Api {
    fn load(name: &str) -> Result<Self, libloading::Error> {
        // SAFETY: the user vouches for the library, and the types are those of `pmix.h`.
        unsafe {
            let library = Library::new(name)?;
            let api = Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence_nb: *library.get(b"PMIx_Fence_nb")?,
                get: *library.get(b"PMIx_Get")?,
                get_nb: *library.get(b"PMIx_Get_nb")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            };
            // It leaves thread-local destructors behind, so it is never unloaded.
            std::mem::forget(library);
            Ok(api)
        }
    }

    fn check(&self, status: Status, doing: &str) -> Result<(), String> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(format!(
            "PMIx could not {doing}: {}",
            name.to_string_lossy()
        ))
    }
}

/// What a fence needs until it ends, which may be after we have stopped waiting.
struct Fence {
    everyone: Proc,
    collect: Info,
    ended: Sender<Status>,
}

unsafe extern "C" fn fence_ended(status: Status, fence: *mut c_void) {
    // SAFETY: `Client::fence` gave up this box, and libpmix calls back once.
    let fence = unsafe { Box::from_raw(fence.cast::<Fence>()) };
    let _ = fence.ended.send(status);
}

/// A rank and its bytes, if those are what it has published.
type Answer = (u32, Status, Option<Vec<u8>>);

/// A lookup that may be answered after we have stopped waiting.
struct Question {
    proc: Proc,
    key: CString,
    answers: Sender<Answer>,
}

unsafe extern "C" fn answered(status: Status, value: *mut Value, question: *mut c_void) {
    // SAFETY: `Client::ask` gave up this box, and libpmix calls back once.
    let question = unsafe { Box::from_raw(question.cast::<Question>()) };
    // SAFETY: on success it is null or a value that libpmix keeps until we return, and its kind is checked.
    let bytes = unsafe {
        let value = if status == SUCCESS {
            value.as_ref()
        } else {
            None
        };
        let value = value.filter(|value| value.kind == BYTE_OBJECT);
        let bytes = value.map(|value| value.data.bytes).filter(|it| it.len > 0);
        bytes.map(|it| std::slice::from_raw_parts(it.start, it.len).to_vec())
    };
    let _ = question.answers.send((question.proc.rank, status, bytes));
}

fn wait<T>(answers: &Receiver<T>, patience: &mut Patience) -> Option<T> {
    loop {
        match answers.recv_timeout(patience.pause()?) {
            Err(RecvTimeoutError::Timeout) => {}
            answer => return answer.ok(),
        }
    }
}

/// One `PMIx_Init`, finalized on drop. libpmix counts them, so the process may use MPI too.
pub(crate) struct Client {
    api: Api,
    me: Proc,
}

impl Client {
    pub(crate) fn connect(library: &str) -> Result<Self, String> {
        let api = Api::load(library).map_err(|error| {
            format!(
                "a PMIx launcher started this process, but libpmix will not load ({error}): \
                 install it, or set bootstrap_pmix_library to the launcher's own"
            )
        })?;
        let mut me = Proc {
            namespace: [0; 256],
            rank: 0,
        };
        // SAFETY: `me` is a whole `pmix_proc_t`.
        let status = unsafe { (api.init)(&raw mut me, ptr::null_mut(), 0) };
        api.check(status, "reach the launcher's server")
            .map_err(|why| {
                format!("{why}; set bootstrap_pmix_library to the launcher's own libpmix")
            })?;
        Ok(Self { api, me })
    }

    pub(crate) fn rank(&self) -> u32 {
        self.me.rank
    }

    /// The library has had it since it connected, so this does not wait.
    pub(crate) fn job_size(&self) -> Result<u32, String> {
        let (proc, key, mut found) = (self.proc(RANK_WILDCARD), c"pmix.job.size", ptr::null_mut());
        // SAFETY: the arguments outlive the call.
        let status = unsafe { (self.api.get)(&proc, key.as_ptr(), ptr::null(), 0, &raw mut found) };
        self.api.check(status, "tell the job's size")?;
        // SAFETY: on success it is null or a value that is ours to free, and its kind is checked.
        unsafe {
            let value = found.as_ref().filter(|value| value.kind == UINT32);
            let size = value.map(|value| value.data.uint32);
            libc::free(found.cast());
            size.ok_or_else(|| "PMIx gave the job's size as the wrong type".to_owned())
        }
    }

    /// A blocking `PMIx_Get` would wait for ever for a rank that has left.
    fn ask(&self, rank: u32, key: &CStr, answers: Sender<Answer>) {
        let question = Box::into_raw(Box::new(Question {
            proc: self.proc(rank),
            key: key.to_owned(),
            answers,
        }));
        // SAFETY: the arguments live in the box, which only the callback frees. There is no
        // callback unless the call succeeds, so then we stand in for it.
        unsafe {
            let (proc, key) = (&raw const (*question).proc, (*question).key.as_ptr());
            let status = (self.api.get_nb)(proc, key, ptr::null(), 0, answered, question.cast());
            if status != SUCCESS {
                answered(status, ptr::null_mut(), question.cast());
            }
        }
    }

    /// Those of the first `size` ranks whose `key` the servers can produce within `timeout`.
    pub(crate) fn publishers(&self, size: u32, key: &CStr, timeout: Duration) -> Vec<u32> {
        let (sender, answers) = mpsc::channel();
        for rank in (0..size).filter(|&rank| rank != self.rank()) {
            self.ask(rank, key, sender.clone());
        }
        drop(sender);
        let mut patience = Patience::new(timeout);
        let others = std::iter::from_fn(|| wait(&answers, &mut patience));
        let others = others.filter_map(|(rank, _, bytes)| bytes.map(|_| rank));
        others.chain([self.rank()]).collect()
    }

    pub(crate) fn publish(&self, key: &CStr, bytes: &[u8]) -> Result<(), String> {
        let mut value = Value::new(BYTE_OBJECT);
        value.data.bytes = Bytes {
            start: bytes.as_ptr().cast_mut(),
            len: bytes.len(),
        };
        // SAFETY: libpmix copies the key and the bytes before it returns, and writes to neither.
        let status = unsafe { (self.api.put)(SCOPE_GLOBAL, key.as_ptr(), &raw mut value) };
        self.api.check(status, "store this rank's card")?;
        // SAFETY: the library is initialized.
        self.api
            .check(unsafe { (self.api.commit)() }, "publish this rank's card")
    }

    /// Waits for all ranks and their data. Not every server honours `PMIX_TIMEOUT`, so we count.
    /// False if the time ran out.
    pub(crate) fn fence(&self, patience: &mut Patience) -> Result<bool, String> {
        const COLLECT_DATA: &[u8] = b"pmix.collect";
        let mut collect = Info {
            key: [0; 512],
            flags: 0,
            value: Value::new(BOOL),
        };
        collect.key[..COLLECT_DATA.len()].copy_from_slice(COLLECT_DATA);
        collect.value.data.flag = true;
        let (ended, end) = mpsc::channel();
        let everyone = self.proc(RANK_WILDCARD);
        let fence = Box::into_raw(Box::new(Fence {
            everyone,
            collect,
            ended,
        }));
        // SAFETY: the arguments live in the box, which only the callback frees.
        let status = unsafe {
            let (procs, info) = (&raw const (*fence).everyone, &raw const (*fence).collect);
            (self.api.fence_nb)(procs, 1, info, 1, fence_ended, fence.cast())
        };
        if status != SUCCESS {
            // SAFETY: with any other status there is no callback, so we stand in for it.
            unsafe { fence_ended(status, fence.cast()) };
        }
        match wait(&end, patience) {
            Some(OPERATION_SUCCEEDED) => Ok(true),
            Some(status) => {
                let doing = "gather the ranks, so one has probably died";
                self.api.check(status, doing).map(|()| true)
            }
            None => Ok(false),
        }
    }

    /// What `rank` has published, or `None` if the time ran out.
    pub(crate) fn bytes(
        &self,
        rank: u32,
        key: &CStr,
        patience: &mut Patience,
    ) -> Result<Option<Vec<u8>>, String> {
        let (sender, answers) = mpsc::channel();
        self.ask(rank, key, sender);
        let Some((_, status, bytes)) = wait(&answers, patience) else {
            return Ok(None);
        };
        let doing = format!("produce rank {rank}'s card, so it has probably left the job");
        self.api.check(status, &doing)?;
        let bytes = bytes.ok_or_else(|| format!("PMIx gave rank {rank}'s card as the wrong type"));
        bytes.map(Some)
    }

    fn proc(&self, rank: u32) -> Proc {
        Proc { rank, ..self.me }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: it pairs with the `PMIx_Init` that made this client.
        unsafe { (self.api.finalize)(ptr::null(), 0) };
    }
}
