//! What is asked of libibverbs.

use std::cell::Cell;
use std::ffi::c_uint;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mca_core::link::Span;

use super::*;

#[test]
fn a_lack_of_descriptors_comes_with_its_remedy() {
    let error = checked(libc::EMFILE, "open the device").unwrap_err();
    assert!(error.ends_with("raise `ulimit -n`"), "{error}");
}

#[test]
fn a_ports_own_traffic_class_comes_before_the_usual_one() {
    let texts = [
        "Global tclass=160\nsrc_ip=1.2.3.4,tclass=3\n",
        "src_ip=1.2.3.4,tclass=3\n",
        "",
    ];
    assert_eq!(texts.map(class_in), [160, 106, 106]);
}

#[test]
#[ignore = "needs scripts/guest"]
fn a_roce_port_gets_the_lossless_class_and_the_atomics_of_the_extended_query() {
    unsafe extern "C" fn as_mlx5(
        context: *mut ibv::ibv_context,
        _: *const ibv::ibv_query_device_ex_input,
        found: *mut ibv::ibv_device_attr_ex,
        _: usize,
    ) -> c_int {
        // SAFETY: the caller passes a struct of this type.
        let plain = unsafe { &mut (*found).orig_attr };
        (plain.max_srq, plain.atomic_cap) = (1, ibv::ibv_atomic_cap::IBV_ATOMIC_GLOB);
        context.is_null().into()
    }
    let (device, settings) = (Device::open("rxe0").unwrap(), Settings::usual());
    let port = device.port(1, &settings).unwrap();
    assert_eq!(
        (port.traffic_class, port.pkey, port.atomic_with_cpu),
        (106, 0xffff, false)
    );
    // SAFETY: the stand-in has that entry's signature.
    unsafe { (*device.extended().unwrap()).query_device_ex = Some(as_mlx5) };
    assert!(device.port(1, &settings).unwrap().atomic_with_cpu);
}

static IS_PREPARED: AtomicBool = AtomicBool::new(false);

/// Takes the place of the library's in this program.
#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> c_int {
    IS_PREPARED.store(true, Relaxed);
    0
}

#[test]
fn forks_are_prepared_for_only_where_the_kernel_needs_it() {
    assert!(Device::open("absent0").is_err());
    assert_ne!(IS_PREPARED.load(Relaxed), kernel_copies_on_fork());
}

thread_local! {
    static LAST_ACCESS: Cell<c_uint> = const { Cell::new(0) };
}

/// Takes the place of the library's in this program, and passes each call on.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    domain: *mut c_void,
    start: *mut c_void,
    len: usize,
    iova: u64,
    access: c_uint,
) -> *mut c_void {
    type Register =
        unsafe extern "C" fn(*mut c_void, *mut c_void, usize, u64, c_uint) -> *mut c_void;
    LAST_ACCESS.set(access);
    // SAFETY: the next of this name is the library's, with this signature.
    unsafe {
        let real = libc::dlsym(libc::RTLD_NEXT, c"ibv_reg_mr_iova2".as_ptr());
        std::mem::transmute::<*mut c_void, Register>(real)(domain, start, len, iova, access)
    }
}

#[test]
#[ignore = "needs scripts/guest"]
fn only_memory_that_peers_do_not_write_has_relaxed_ordering() {
    let (device, mut bytes) = (Device::open("rxe0").unwrap(), [0u8; 64]);
    for (rights, is_relaxed) in [
        (Rights::Destination, true),
        (Rights::PeersRead, true),
        (Rights::PeersWrite, false),
    ] {
        // SAFETY: it is dropped at once.
        unsafe { Registration::new(&device, Span::new(bytes.as_mut_ptr(), 64), rights) }.unwrap();
        let relaxed = ibv::ibv_access_flags::IBV_ACCESS_RELAXED_ORDERING.0;
        assert_eq!(LAST_ACCESS.get() & relaxed != 0, is_relaxed);
    }
}
