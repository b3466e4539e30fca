//! A UCP context.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr;

use mca_core::{Log, log};
use mca_sys::{Claim, Claims};

use crate::sys::{self, Library, Listener};
use crate::tuning::Tuning;

/// The settings that must hold.
const PINNING: [&str; 2] = ["TLS", "NET_DEVICES"];

/// While UCX is in use, one thread accepts the connections of the whole process.
static USERS: Claims = Claims::new("UCX");

pub(crate) struct Context {
    pub(crate) library: Library,
    pub(crate) listener: Listener,
    pub(crate) handle: sys::ucp_context_h,
    _claim: Claim,
}

impl Context {
    /// Starts UCX under the user's `UCX_*` variables and, above them, `tuning`.
    pub(crate) fn new(
        library: Library,
        log: Log,
        tuning: &Tuning,
        peers: usize,
    ) -> Result<Self, String> {
        let mut context = Self {
            library,
            listener: Listener::new(log),
            handle: ptr::null_mut(),
            _claim: USERS.claim()?,
        };
        let mut config = ptr::null_mut();
        // SAFETY: the prefix and the file name may be null.
        context.call("read its settings", |api| unsafe {
            api.ucp_config_read(ptr::null(), ptr::null(), &mut config)
        })?;
        let features = sys::UCP_FEATURE_AM | sys::UCP_FEATURE_RMA | sys::UCP_FEATURE_WAKEUP;
        let params = sys::ucp_params {
            field_mask: (sys::UCP_PARAM_FIELD_FEATURES | sys::UCP_PARAM_FIELD_ESTIMATED_NUM_EPS)
                .into(),
            features: features.into(),
            // In a large job UCX then takes dc, which needs no queue pair for each peer.
            estimated_num_eps: peers,
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        let tuned = tuning
            .iter()
            .try_for_each(|(name, value)| context.tune(config, name, value));
        let started = tuned.and_then(|()| {
            // SAFETY: `config` is live, and the mask names the fields that are set.
            context.call("start", |api| unsafe {
                api.ucp_init_version(
                    sys::UCP_API_MAJOR,
                    sys::UCP_API_MINOR,
                    &params,
                    config,
                    &mut handle,
                )
            })
        });
        // SAFETY: it came from `ucp_config_read`, and the context keeps a copy.
        unsafe { context.library.api.ucp_config_release(config) };
        started?;
        context.handle = handle;
        Ok(context)
    }

    fn tune(&self, config: *mut sys::ucp_config, name: &str, value: &str) -> Result<(), String> {
        log!(self.listener.log, DEBUG, "UCX_{name}={value}");
        // Older releases know a transport's settings only without its prefix.
        let short = name.strip_prefix("TCP_").or(name.strip_prefix("IB_"));
        for name in [name].into_iter().chain(short) {
            let (Ok(key), Ok(text)) = (CString::new(name), CString::new(value)) else {
                return Err(format!("the value for UCX_{name} holds a zero byte"));
            };
            // SAFETY: `config` is live, and UCX copies both strings.
            let modify = |api: &sys::Ucp| unsafe {
                api.ucp_config_modify(config, key.as_ptr(), text.as_ptr())
            };
            let taken = self.call(&format!("take {name}={value}"), modify);
            // Each release refuses some of the other names.
            if PINNING.contains(&name) {
                taken?;
            }
        }
        Ok(())
    }

    /// Makes calls into UCX.
    #[inline]
    pub(crate) fn with<T>(&self, call: impl FnOnce(&sys::Ucp) -> T) -> T {
        self.listener.during(|| call(&self.library.api))
    }

    /// Makes a call that gives a status. `purpose` follows "UCX cannot".
    pub(crate) fn call(
        &self,
        purpose: &str,
        call: impl FnOnce(&sys::Ucp) -> sys::ucs_status_t,
    ) -> Result<(), String> {
        self.listener.take_error();
        match self.with(call) {
            sys::UCS_OK => Ok(()),
            status => {
                let cause = self
                    .listener
                    .take_error()
                    .unwrap_or_else(|| self.library.explain(status));
                Err(format!("UCX cannot {purpose}: {cause}"))
            }
        }
    }

    /// Each transport and device that it can use. UCP tells them only in print.
    pub(crate) fn resources(&self) -> Vec<(String, String)> {
        let mut text = vec![0u8; 1 << 18];
        // SAFETY: the stream writes within `text`, and is closed before that is read.
        self.with(|api| unsafe {
            let stream = libc::fmemopen(text.as_mut_ptr().cast(), text.len(), c"w".as_ptr());
            if !stream.is_null() {
                api.ucp_context_print_info(self.handle, stream);
                libc::fclose(stream);
            }
        });
        let text = std::ffi::CStr::from_bytes_until_nul(&text)
            .unwrap_or_default()
            .to_string_lossy();
        let lines = text.lines().filter(|line| line.contains(" resource "));
        let pairs = lines.filter_map(|line| line.split_whitespace().last()?.split_once('/'));
        pairs
            .map(|(transport, device)| (transport.to_owned(), device.to_owned()))
            .collect()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the link that owns this has destroyed its worker and registrations.
            self.with(|api| unsafe { api.ucp_cleanup(self.handle) });
        }
    }
}
