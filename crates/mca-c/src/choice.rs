//! The choice, with its reasons.

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;

use libc::{sockaddr_storage, socklen_t};
use mca_runtime::Choice;

use crate::arguments::{check_size, required, set};
use crate::context::{context_of, mca_context};
use crate::error::{Failure, MCA_ERR_INTERNAL, MCA_OK, Outcome, c_string, guard};
use crate::handles::Handles;

/// Only its handles exist.
pub enum mca_choice {}

struct Chosen {
    choice: Choice,
    info: mca_choice_info,
    rejections: Vec<mca_rejection>,
    /// What those point at.
    _texts: Vec<CString>,
}

static CHOICES: Handles<Chosen> = Handles::new("choice");

fn choice_of<'a>(handle: *const mca_choice) -> Outcome<&'a Chosen> {
    // SAFETY: the header forbids freeing it during a call.
    Ok(unsafe { CHOICES.get(handle)?.as_ref() })
}

/// What was chosen. Its texts last as long as the choice.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct mca_choice_info {
    /// Its sizeof.
    pub size: usize,
    /// Such as "tcp" or "ucx".
    pub transport: *const c_char,
    /// Such as "eth0" or "mlx5_0:1".
    pub nic: *const c_char,
    /// The NIC's network interface, or NULL.
    pub interface_name: *const c_char,
    /// Why it won.
    pub why: *const c_char,
    /// If the host has something faster, the cause and remedy. Else NULL.
    pub degraded: *const c_char,
    /// All of it, lanes and warnings included, as `mca-info select --json` prints it.
    pub json: *const c_char,
    /// Bits per second over all lanes, or 0 if that is not known.
    pub bandwidth: u64,
    /// How many candidates lost.
    pub rejections: usize,
}

/// A candidate that lost. Its texts last as long as the choice.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct mca_rejection {
    /// Its sizeof.
    pub size: usize,
    /// The transport's name.
    pub transport: *const c_char,
    /// The NIC's, or NULL if the whole transport lost.
    pub nic: *const c_char,
    /// The kind of cause, such as "down" or "excluded".
    pub reason: *const c_char,
    /// The cause, in words.
    pub detail: *const c_char,
}

fn publish(choice: Choice) -> Outcome<*mut mca_choice> {
    let mut texts = Vec::new();
    let mut keep = |text: Option<&str>| {
        text.map_or(ptr::null(), |text| texts.push_mut(c_string(text)).as_ptr())
    };
    let json =
        serde_json::to_value(&choice).map_err(|error| Failure::new(MCA_ERR_INTERNAL, error))?;
    let rejections =
        Vec::from_iter(
            choice
                .rejected()
                .enumerate()
                .map(|(at, lost)| mca_rejection {
                    size: 0,
                    transport: keep(Some(&lost.transport)),
                    nic: keep(lost.nic.as_deref()),
                    reason: keep(json["rejected"][at]["reason"].as_str()),
                    detail: keep(Some(&lost.detail)),
                }),
        );
    let info = mca_choice_info {
        size: 0,
        transport: keep(Some(choice.transport())),
        nic: keep(Some(&choice.nic().name)),
        interface_name: keep(choice.nic().interface.as_deref()),
        why: keep(Some(&choice.notes().join("; "))),
        degraded: keep(choice.degraded()),
        json: keep(Some(&json.to_string())),
        bandwidth: choice.bandwidth().unwrap_or(0),
        rejections: rejections.len(),
    };
    CHOICES.insert(Chosen {
        choice,
        info,
        rejections,
        _texts: texts,
    })
}

/// Chooses what this process should use to reach other hosts. If nothing is usable, the error's message says
/// why each candidate is not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_choose(
    context: *const mca_context,
    choice: Option<&mut MaybeUninit<*mut mca_choice>>,
) -> c_int {
    guard(|| {
        required(choice, "choice")?.write(publish(context_of(context)?.choose()?)?);
        Ok(MCA_OK)
    })
}

/// Chooses the nearest IP interface, for a program with sockets of its own. See mca_choice_address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_choose_ip(
    context: *const mca_context,
    choice: Option<&mut MaybeUninit<*mut mca_choice>>,
) -> c_int {
    guard(|| {
        required(choice, "choice")?.write(publish(context_of(context)?.choose_ip()?.into())?);
        Ok(MCA_OK)
    })
}

/// Describes a choice.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_choice_describe(
    choice: *const mca_choice,
    info: Option<&mut mca_choice_info>,
) -> c_int {
    guard(|| {
        let info = required(info, "info")?;
        let size = check_size::<mca_choice_info>(info.size)?;
        *info = mca_choice_info {
            size,
            ..choice_of(choice)?.info
        };
        Ok(MCA_OK)
    })
}

/// Describes the loser at `index`, which is below the choice's count of rejections.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_choice_rejection(
    choice: *const mca_choice,
    index: usize,
    rejection: Option<&mut mca_rejection>,
) -> c_int {
    guard(|| {
        let (out, all) = (
            required(rejection, "rejection")?,
            &choice_of(choice)?.rejections,
        );
        let missing = || {
            Failure::usage(format!(
                "there are {} rejections, and none at {index}",
                all.len()
            ))
        };
        let size = check_size::<mca_rejection>(out.size)?;
        *out = mca_rejection {
            size,
            ..*all.get(index).ok_or_else(missing)?
        };
        Ok(MCA_OK)
    })
}

/// Gives the chosen address with this port, as bind takes it. `len` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_choice_address(
    choice: *const mca_choice,
    port: u16,
    address: Option<&mut MaybeUninit<sockaddr_storage>>,
    len: Option<&mut MaybeUninit<socklen_t>>,
) -> c_int {
    guard(|| {
        let found = choice_of(choice)?.choice.nic().socket_addr(port);
        let found = found
            .ok_or_else(|| Failure::usage("this choice has no IP address; use mca_choose_ip"))?;
        let (found, out) = (
            socket2::SockAddr::from(found),
            required(address, "address")?,
        );
        set(len, found.len());
        let mut storage = found.as_storage();
        // SAFETY: it is a `sockaddr_storage`.
        out.write(*unsafe { storage.view_as() });
        Ok(MCA_OK)
    })
}

/// Frees a choice.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_choice_free(choice: *mut mca_choice) -> c_int {
    // SAFETY: the header's promise.
    guard(|| unsafe { CHOICES.remove(choice) }.map(|_| MCA_OK))
}
