//! GPU memory on bare ofi links.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_long};
use std::os::fd::AsRawFd;

use mca_core::link::testing::Recording;
use mca_core::link::{
    Access, Identity, Link, LinkError, Outcome, Registered, RemoteMemory, Span, Target,
};
use mca_core::machine::Gpu;
use mca_runtime::Context;
use mca_system::pattern;
use mca_testkit::cuda::{self, Program};

use super::mock_gpu::{MockGpu, ORDINAL};
use super::shim::Shim;
use super::{MIB, RXM, offers};

/// More than the stand-in moves at once.
const LEN: usize = MIB + 10;
const SWITCHES: [(&str, &str); 2] = [
    ("MLX5_SCATTER_TO_CQE", "0"),
    ("FI_CXI_DISABLE_NON_INJECT_RMA_IDC", "1"),
];

struct End {
    link: Box<dyn Link>,
    number: u8,
}

impl End {
    fn open(shim: &Shim, has_gpu: bool, number: u8) -> Self {
        let link = context(shim, has_gpu).open_bare(identity(number)).unwrap();
        Self { link, number }
    }

    fn memory(&mut self) -> &mut dyn RemoteMemory {
        self.link.remote_memory().unwrap()
    }

    fn register(
        &mut self,
        span: Span,
        access: Access<'_>,
        gpu: Option<&MockGpu>,
    ) -> Result<Registered, LinkError> {
        // SAFETY: each test's memory outlives its use.
        unsafe {
            match gpu {
                Some(gpu) => self.memory().register_gpu(span, access, gpu),
                None => self.memory().register(span, access),
            }
        }
    }

    /// Meets `owner`, and takes in a key to its memory.
    fn reach(&mut self, owner: &mut Self, registered: Registered) -> Target {
        let (peer, mut key) = (owner.number.into(), Vec::new());
        let address = owner.link.address();
        self.link
            .add_peer(peer, identity(owner.number), &address)
            .unwrap();
        owner
            .memory()
            .export(registered, self.number.into(), &mut key)
            .unwrap();
        Target::new(peer, self.memory().import(peer, &key).unwrap(), 0)
    }

    fn start(&mut self, is_put: bool, span: Span, target: Target) {
        // SAFETY: each test's memory outlives its use.
        let outcome = unsafe {
            match is_put {
                true => self.memory().put(span, target, 0),
                false => self.memory().get(span, target, 0),
            }
        };
        assert_eq!(outcome, Outcome::Started);
    }

    fn run(&mut self, is_put: bool, span: Span, target: Target) {
        self.start(is_put, span, target);
        let mut heard = Recording::default();
        (0..10).for_each(|_| self.link.poll(&mut heard));
        assert!(
            !heard.done.is_empty() && heard.failures.is_empty(),
            "{heard:?}"
        );
    }
}

fn identity(number: u8) -> Identity {
    Identity::new(number.into(), [number; 16])
}

fn context(shim: &Shim, has_gpu: bool) -> Context {
    let mut machine = shim.machine();
    machine.gpus.extend(has_gpu.then(Gpu::default));
    let builder = shim.builder()().machine(machine);
    builder
        .set("transport_ofi_provider_include", shim.provider)
        .build()
        .unwrap()
}

/// Tells the library what CUDA would.
fn plug(shim: &Shim, gpu: &MockGpu) {
    shim.set(c"gpu_start", gpu.memory.start().addr() as c_long);
    shim.set(c"gpu_len", gpu.memory.len() as c_long);
    shim.set(c"gpu_file", gpu.file.as_raw_fd().into());
    shim.set(c"gpu_ordinal", ORDINAL.into());
    shim.set(
        c"gpu_current",
        gpu.is_current.as_ptr().expose_provenance() as c_long,
    );
}

/// Puts and gets between two ends, each with its memory on the GPU or else on a host that has none.
fn moves_every_way(shim: &Shim, gpu: &MockGpu) {
    plug(shim, gpu);
    for on_gpu in [[true, true], [true, false], [false, true]] {
        let mut host = vec![0; gpu.memory.len()];
        let whole = |on_gpu| match on_gpu {
            true => gpu.memory,
            false => Span::new(host.as_mut_ptr(), host.len()),
        };
        let [own, theirs] = on_gpu.map(whole);
        let [source, sink, far] =
            [(own, 1), (own, 2), (theirs, 3)].map(|(all, at)| all.part(at * LEN, LEN).unwrap());
        let [mut a, mut b] = [0, 1].map(|at| End::open(shim, on_gpu[at], at as u8));
        let [here, there] = on_gpu.map(|on_gpu| on_gpu.then_some(gpu));
        let exposed = b.register(far, Access::ReadWrite, there).unwrap();
        let target = a.reach(&mut b, exposed);
        let from = target.within(a.register(source, Access::Read, here).ok());
        let into = target.within(a.register(sink, Access::Local, here).ok());
        for len in [1, 200, LEN] {
            let [source, sink, far] = [source, sink, far].map(|it| it.part(0, len).unwrap());
            let sent = pattern((len + shim.get(c"card_bytes") as usize) as u64, len);
            match here {
                Some(gpu) => gpu.write(source, &sent),
                // SAFETY: it lies in `host`, which nothing else is using.
                None => unsafe { source.start().copy_from(sent.as_ptr(), len) },
            }
            a.run(true, source, from);
            a.run(false, sink, into);
            let read = |span: Span, gpu: Option<&MockGpu>| match gpu {
                Some(gpu) => gpu.read(span),
                // SAFETY: as above.
                None => unsafe { std::slice::from_raw_parts(span.start(), len) }.to_vec(),
            };
            assert!(read(far, there) == sent && read(sink, here) == sent);
        }
    }
    assert_eq!(shim.get(c"software_rma"), 0);
}

#[track_caller]
fn refuses(shim: &Shim, has_gpu: bool, words: &str) {
    let (gpu, mut end) = (MockGpu::new(4096), End::open(shim, has_gpu, 0));
    plug(shim, &gpu);
    let error = end
        .register(gpu.memory, Access::Local, Some(&gpu))
        .unwrap_err();
    assert!(error.to_string().contains(words), "{error}");
}

/// Sets a knob for as long as `test` runs.
fn with(shim: &Shim, knob: &CStr, test: impl FnOnce()) {
    shim.set(knob, 1);
    test();
    shim.set(knob, 0);
}

#[test]
fn efa_moves_gpu_memory_by_its_dma_buf_or_else_by_its_address() {
    let Some(shim) = Shim::of("efa") else { return };
    let mut gpu = MockGpu::new(4 * LEN);
    moves_every_way(&shim, &gpu);
    assert_eq!(shim.get(c"dma_bufs"), 6);
    with(&shim, c"lacks_dma_buf", || moves_every_way(&shim, &gpu));
    gpu.has_dma_buf = Ok(false);
    moves_every_way(&shim, &gpu);
    assert_eq!(shim.get(c"dma_bufs"), 6);
}

#[test]
fn efa_opens_for_host_memory_alone_where_it_cannot_reach_a_gpu() {
    let Some(shim) = Shim::of("efa") else { return };
    refuses(&shim, false, "no GPU was found");
    assert_eq!(shim.get(c"gpu_queries"), 0);
    with(&shim, c"lacks_cuda", || {
        refuses(&shim, true, "built with CUDA")
    });
    with(&shim, c"lacks_p2p", || {
        refuses(&shim, true, "cannot reach GPU memory")
    });
    assert_eq!(shim.get(c"gpu_endpoints"), 0);
    let claims = [false, true].map(|has_gpu| offers(&context(&shim, has_gpu)).offers[0].gpu_memory);
    assert_eq!(claims, [false, true]);
}

#[test]
fn a_provider_that_moves_data_in_software_is_not_asked_for_gpu_memory() {
    for shim in ["opx", "psm2"].into_iter().filter_map(Shim::of) {
        assert!(End::open(&shim, true, 0).link.remote_memory().is_none());
        assert!(!offers(&context(&shim, true)).offers[0].gpu_memory);
        assert_eq!(shim.get(c"gpu_queries"), 0);
    }
}

#[test]
fn rxm_and_cxi_move_gpu_memory_given_their_switches_in_a_process_that_uses_cuda() {
    let Some(mut variables) = cuda::stand_in(&[]) else {
        return;
    };
    let more = SWITCHES
        .into_iter()
        .chain([("CUDA_VISIBLE_DEVICES", "0,1")]);
    variables.extend(more.map(|(name, value)| (name.to_owned(), value.to_owned())));
    if !mca_testkit::is_alone_with(&variables) {
        return;
    }
    let shims = Vec::from_iter([RXM, "cxi"].into_iter().filter_map(Shim::of));
    let all_refuse = |words| shims.iter().for_each(|shim| refuses(shim, true, words));
    all_refuse("had not used CUDA");
    // SAFETY: the stand-in may be loaded at any time.
    let driver = unsafe { libloading::Library::new("libcuda.so.1") }.unwrap();
    // SAFETY: that is its type.
    let code = unsafe {
        driver
            .get::<unsafe extern "C" fn(u32) -> u32>(b"cuInit")
            .unwrap()(0)
    };
    assert_eq!(code, 0);
    all_refuse("had not used CUDA");
    // A context on any GPU counts, not only on the first.
    Program::start(1);
    for (shim, (switch, _)) in shims.iter().zip(SWITCHES) {
        assert_eq!(shim.get(c"gpu_queries"), 0);
        moves_every_way(shim, &MockGpu::new(4 * LEN));
        with(shim, c"lacks_p2p", || refuses(shim, true, "nvidia-peermem"));
        // SAFETY: this process runs no other test.
        unsafe { std::env::remove_var(switch) };
        refuses(shim, true, switch);
    }
}
