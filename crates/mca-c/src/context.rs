//! Contexts and their parameters.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use mca_runtime::Context;

use crate::arguments::{Memory, check_size, optional_text, required, text};
use crate::error::{Failure, MCA_OK, Outcome, c_string, guard};
use crate::handles::Handles;

/// Only its handles exist.
pub enum mca_context {}

static CONTEXTS: Handles<Context> = Handles::new("context");

pub(crate) fn context_of<'a>(handle: *const mca_context) -> Outcome<&'a Context> {
    // SAFETY: the header forbids freeing it during a call.
    Ok(unsafe { CONTEXTS.get(handle)?.as_ref() })
}

/// How to make a context. Each pointer may be NULL.
#[repr(C)]
pub struct mca_options {
    /// Its sizeof.
    pub size: usize,
    /// A runtime's own name. For "orbit", the variables ORBIT_* and the folder /etc/orbit are read too.
    pub application: *const c_char,
    /// Names and values in turn, and then NULL. They rank above all but the site's override.
    pub params: *const *const c_char,
    /// Likewise, but they only change defaults, and so rank below all that users set.
    pub defaults: *const *const c_char,
    /// The GPU to be near: a PCI address, an ordinal or a UUID.
    pub gpu: *const c_char,
}

/// # Safety
/// `list` must be as [`mca_options::params`] says.
unsafe fn pairs<'a>(mut list: *const *const c_char) -> Outcome<Vec<(&'a str, &'a str)>> {
    let mut pairs = Vec::new();
    // SAFETY: the list is read only up to its first null.
    unsafe {
        while !list.is_null() && !(*list).is_null() {
            let name = text(*list, "a parameter's name")?;
            pairs.push((name, text(*list.add(1), &format!("the value of {name}"))?));
            list = list.add(2);
        }
    }
    Ok(pairs)
}

/// Reads the parameters and this host. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_context_new(
    options: *const mca_options,
    context: Option<&mut MaybeUninit<*mut mca_context>>,
) -> c_int {
    guard(|| {
        let (out, mut builder) = (required(context, "context")?, Context::builder());
        // SAFETY: the header's promises. The struct is as long as its size says.
        unsafe {
            if !options.is_null() {
                let size = check_size::<mca_options>(options.cast::<usize>().read())?;
                let whole = Memory::new(options.cast(), size)?;
                if whole.as_ref()[size_of::<mca_options>()..]
                    .iter()
                    .any(|&byte| byte != 0)
                {
                    return Err(Failure::usage(
                        "an option is set that only a later libmca has",
                    ));
                }
                let options = &*options;
                if let Some(name) = optional_text(options.application, "application")? {
                    builder = builder.application(name);
                }
                if let Some(gpu) = optional_text(options.gpu, "gpu")? {
                    builder = builder.gpu(gpu);
                }
                for (name, value) in pairs(options.params)? {
                    builder = builder.set(name, value);
                }
                for (name, value) in pairs(options.defaults)? {
                    builder = builder.default_value(name, value);
                }
            }
        }
        out.write(CONTEXTS.insert(builder.build()?)?);
        Ok(MCA_OK)
    })
}

/// Frees a context. Its choices and endpoints stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_context_free(context: *mut mca_context) -> c_int {
    // SAFETY: the header's promise.
    guard(|| unsafe { CONTEXTS.remove(context) }.map(|_| MCA_OK))
}

/// Copies the value in force of a parameter, with a final zero. `len`, which may be NULL, gets the room that
/// it takes, on MCA_ERR_TRUNCATED too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_get_param(
    context: *const mca_context,
    name: *const c_char,
    value: *mut c_char,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    guard(|| {
        // SAFETY: the header's promises.
        let (name, value) = unsafe { (text(name, "name")?, Memory::new(value.cast(), capacity)?) };
        let found = context_of(context)?.params().text(name);
        let found = found.ok_or_else(|| Failure::usage(format!("there is no parameter {name}")))?;
        value.fill(c_string(found).as_bytes_with_nul(), len)?;
        Ok(MCA_OK)
    })
}
