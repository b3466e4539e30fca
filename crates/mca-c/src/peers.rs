//! Meeting peers, and hearing of them.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::net::SocketAddr;

use mca_runtime::{Card, Error, Event, Token};

use crate::arguments::{Memory, optional_text, required, set, text};
use crate::endpoint::{mca_endpoint, on};
use crate::error::{Failure, MCA_NOT_YET, MCA_OK, Outcome};
use crate::requests::{mca_request, start};

/// # Safety
/// As for [`optional_text`].
unsafe fn meeting<'a>(
    address: *const c_char,
    key_file: *const c_char,
) -> Outcome<(&'a str, Option<Token>)> {
    // SAFETY: the caller's promise.
    let (address, file) = unsafe {
        (
            text(address, "address")?,
            optional_text(key_file, "key_file")?,
        )
    };
    Ok((address, file.map(Token::from_file).transpose()?))
}

/// Accepts peers at "host:port" whenever the endpoint makes progress. Both ends prove that they have the same
/// key file. With NULL that is the user's own, which the first listener makes. `port` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_listen(
    endpoint: *mut mca_endpoint,
    address: *const c_char,
    key_file: *const c_char,
    port: Option<&mut MaybeUninit<u16>>,
) -> c_int {
    on(endpoint, |open| {
        // SAFETY: the header's promise.
        let (address, token) = unsafe { meeting(address, key_file) }?;
        set(port, open.endpoint.listen(address, token.as_ref())?.port());
        Ok(MCA_OK)
    })
}

/// Stops listening at an address, given in numbers and with its real port. Its peers stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_unlisten(
    endpoint: *mut mca_endpoint,
    address: *const c_char,
) -> c_int {
    on(endpoint, |open| {
        // SAFETY: the header's promise.
        let address = unsafe { text(address, "address") }?;
        match address
            .parse::<SocketAddr>()
            .is_ok_and(|at| open.endpoint.unlisten(at))
        {
            true => Ok(MCA_OK),
            false => Err(Failure::usage(format!(
                "the endpoint does not listen at {address}"
            ))),
        }
    })
}

/// Adds the endpoint that listens at "host:port". The pair then uses the best path that it has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_connect(
    endpoint: *mut mca_endpoint,
    address: *const c_char,
    key_file: *const c_char,
    peer: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    on(endpoint, |open| {
        // SAFETY: the header's promise.
        let (address, token) = unsafe { meeting(address, key_file) }?;
        required(peer, "peer")?.write(open.endpoint.connect(address, token.as_ref())?);
        Ok(MCA_OK)
    })
}

/// Starts mca_connect. The completion names the peer. A host name is looked up first, which may block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_iconnect(
    endpoint: *mut mca_endpoint,
    address: *const c_char,
    key_file: *const c_char,
    cookie: u64,
    request: Option<&mut MaybeUninit<mca_request>>,
) -> c_int {
    on(endpoint, |open| {
        // SAFETY: the header's promise.
        let (address, token) = unsafe { meeting(address, key_file) }?;
        let started = open.endpoint.iconnect(address, token.as_ref());
        start(open, started, cookie, request)
    })
}

/// Copies what a peer needs to reach this endpoint. It holds a secret. `len` gets its length, on
/// MCA_ERR_TRUNCATED too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_card(
    endpoint: *mut mca_endpoint,
    data: *mut c_void,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    on(endpoint, |open| {
        // SAFETY: the header's promise.
        unsafe { Memory::new(data, capacity) }?.fill(&open.endpoint.card().to_bytes(), len)?;
        Ok(MCA_OK)
    })
}

/// Adds a peer by its card. The peer must add this endpoint's too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_add_peer(
    endpoint: *mut mca_endpoint,
    data: *const c_void,
    len: usize,
    peer: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    on(endpoint, |open| {
        // SAFETY: the header's promise.
        let card =
            Card::from_bytes(unsafe { Memory::new(data, len) }?.as_ref()).map_err(Error::from)?;
        required(peer, "peer")?.write(open.endpoint.add_peer(&card)?);
        Ok(MCA_OK)
    })
}

/// Drops a peer at once. Its requests end with MCA_ERR_PEER_CLOSED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_remove_peer(endpoint: *mut mca_endpoint, peer: u32) -> c_int {
    on(endpoint, |open| {
        open.endpoint.remove_peer(peer);
        Ok(MCA_OK)
    })
}

/// MCA_OK while the peer can be reached, and else why not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_check_peer(endpoint: *mut mca_endpoint, peer: u32) -> c_int {
    on(endpoint, |open| {
        open.endpoint
            .failure(peer)
            .map_or(Ok(MCA_OK), |why| Err(why.into()))
    })
}

/// Names the next peer to have joined or left, or gives MCA_NOT_YET. mca_check_peer says why one has left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_next_event(
    endpoint: *mut mca_endpoint,
    peer: Option<&mut MaybeUninit<u32>>,
    has_joined: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    on(endpoint, |open| {
        let (who, is_new) = match open.endpoint.next_event() {
            Some(Event::Joined(peer)) => (peer, true),
            Some(Event::Left(peer, _)) => (peer, false),
            _ => return Ok(MCA_NOT_YET),
        };
        set(peer, who);
        set(has_joined, is_new);
        Ok(MCA_OK)
    })
}
