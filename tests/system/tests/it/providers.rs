//! The ofi transport on a stand-in for the providers of cards that are not here.

mod atomics;
mod gpu;
#[path = "../../../plugins/tests/it/mock_gpu.rs"]
mod mock_gpu;
mod shim;

use std::sync::Arc;
use std::time::{Duration, Instant};

use mca_conformance::Suite;
use mca_core::Offers;
use mca_runtime::{
    Buffer, Cause, Completion, Context, Endpoint, Match, Op, Region, RemoteRegion, Request,
};
use mca_system::{job, pattern, verify};

use shim::{NEW, Shim};

const RXM: &str = "verbs;ofi_rxm";
const MIB: usize = 1 << 20;

fn conforms(provider: &'static str) {
    let Some(shim) = Shim::of(provider) else {
        return;
    };
    let plain = shim.builder();
    let builder = move || plain().set("transport_ofi_provider_include", provider);
    Suite::new("ofi", builder).run().unwrap();
    assert_eq!(shim.get(c"software_rma"), 0);
    let has_rdma = !matches!(provider, "opx" | "psm2");
    assert_eq!(shim.get(c"card_bytes") > 0, has_rdma);
}

#[test]
fn efa_conforms() {
    conforms("efa");
}

#[test]
fn cxi_conforms() {
    conforms("cxi");
}

#[test]
fn opx_conforms() {
    conforms("opx");
}

#[test]
fn psm2_conforms() {
    conforms("psm2");
}

/// Makes progress on all of `ends` until the first has finished a request.
#[track_caller]
fn finish(ends: &mut [&mut Endpoint], request: Request) -> Completion {
    let start = Instant::now();
    loop {
        assert!(start.elapsed().as_secs() < 30, "no progress");
        ends[1..].iter_mut().for_each(|end| _ = end.progress());
        if let Some(done) = ends[0].wait_timeout(request, Duration::from_micros(50)) {
            return done;
        }
    }
}

#[track_caller]
fn run(first: &mut Endpoint, second: &mut Endpoint, op: Op) -> Completion {
    let request = first.submit(op);
    let done = finish(&mut [first, second], request);
    assert!(done.result.is_ok(), "{:?}", done.result);
    done
}

fn attach(origin: &mut Endpoint, owner: &mut Endpoint, region: &Region) -> RemoteRegion {
    let done = run(origin, owner, Op::attach(region.key()));
    done.output.region().unwrap()
}

/// Sends a buffer to peer `to` and receives it into another. Gives both back.
#[track_caller]
fn pass(
    from: &mut Endpoint,
    (peer, to): (u32, &mut Endpoint),
    buffers: [Buffer; 2],
) -> [Buffer; 2] {
    let [sent, into] = buffers;
    let send = from.isend(peer, 0, sent);
    let into = run(to, from, Op::recv(Match::any(), into)).buffer;
    let sent = finish(&mut [from, to], send).into_result().unwrap().1;
    assert!(sent.bytes() == into.bytes());
    [sent, into]
}

fn buffers(len: usize) -> [Buffer; 2] {
    [pattern(1, len).into(), vec![0; len].into()]
}

fn offers(context: &Context) -> Offers {
    let mut reports = context.devices().into_iter();
    reports.find(|it| it.transport == "ofi").unwrap().offers
}

#[test]
fn efa_uses_its_rdma_as_far_as_the_card_and_the_library_have_it() {
    for (version, lacks_write, on_card) in
        [(NEW, 0, [1, 2]), (NEW, 1, [1, 1]), ((1, 20), 0, [0, 0])]
    {
        let Some(shim) = Shim::new("efa", version, "efa_0-rdm") else {
            return;
        };
        shim.set(c"lacks_write", lacks_write);
        let context = shim.context();
        let [mut a, mut b] = job(&context);
        pass(&mut a, (1, &mut b), buffers(MIB));
        let after_message = shim.get(c"card_bytes");
        let region = b.expose(MIB).unwrap();
        let remote = attach(&mut a, &mut b, &region);
        run(&mut a, &mut b, Op::put(remote, 0, pattern(2, MIB)));
        let counts = [after_message, shim.get(c"card_bytes")];
        assert_eq!(counts.map(|bytes| bytes as usize / MIB), on_card);
        assert_eq!(shim.get(c"software_rma"), 0);
        let is_warned = (offers(&context).warnings.iter()).any(|it| it.contains("1.21 or later"));
        assert_eq!(is_warned, version != NEW);
    }
}

#[test]
fn on_efa_an_error_of_no_operation_and_a_close_with_a_frozen_peer_do_no_harm() {
    let Some(shim) = Shim::of("efa") else { return };
    let [mut a, mut b, _frozen] = job(&shim.context());
    shim.set(c"stray_errors", 3);
    pass(&mut a, (1, &mut b), buffers(8));
    assert_eq!(shim.get(c"stray_errors"), 0);
    for _ in 0..200 {
        let send = a.isend(2, 0, vec![0; 8]);
        a.release(send);
    }
    a.abort();
    b.abort();
    assert_eq!(shim.get(c"closed"), 1);
}

#[test]
fn reused_memory_is_registered_a_fixed_number_of_times() {
    for shim in ["efa", "cxi", RXM].into_iter().filter_map(Shim::of) {
        let [mut a, mut b] = job(&shim.context());
        let (mut kept, mut into) = ([MIB, 20_000].map(buffers), vec![0; MIB]);
        let made = [5, 50].map(|rounds| {
            for _ in 0..rounds {
                kept = std::mem::take(&mut kept).map(|it| pass(&mut a, (1, &mut b), it));
                let send = a.isend(1, 0, std::mem::take(&mut kept[0][0]));
                b.recv(Match::any(), &mut into).unwrap();
                kept[0][0] = a.wait(send).buffer;
            }
            shim.get(c"registrations")
        });
        verify(1, &into);
        assert_eq!(made[0], made[1]);
        assert_eq!(shim.get(c"card_bytes") as usize, 55 * 2 * MIB);
    }
}

#[test]
fn when_idle_buffers_hold_all_the_locked_memory_the_rest_is_copied() {
    let Some(shim) = Shim::of(RXM) else { return };
    let [mut a, mut b] = job(&shim.context());
    let [sent, into] = pass(&mut a, (1, &mut b), buffers(MIB));
    let [mut sent, _idle] = pass(&mut a, (1, &mut b), [sent, into]);
    shim.set(c"most_locked", shim.get(c"locked"));
    for _ in 0..3 {
        [sent, _] = pass(&mut a, (1, &mut b), [sent, vec![0; MIB].into()]);
    }
    assert_eq!(shim.get(c"card_bytes") as usize, 5 * MIB);
}

#[test]
fn a_peer_that_was_given_up_cannot_read_a_buffer_that_has_come_back() {
    for shim in ["efa", "cxi", RXM].into_iter().filter_map(Shim::of) {
        let caching = shim.builder()().set("transport_ofi_registration_cache", "true");
        let [mut a, mut b] = job(&caching.build().unwrap());
        let [sent, into] = pass(&mut a, (1, &mut b), buffers(MIB));
        shim.set(c"hold", 1);
        let (send, receive) = (a.isend(1, 0, sent), b.irecv(Match::any(), into));
        b.progress();
        a.remove_peer(1);
        let mut back = a.wait(send).buffer;
        back.bytes_mut().fill(0xEE);
        shim.set(c"hold", 0);
        let done = b.wait(receive);
        assert!(done.result.is_err());
        verify(1, done.buffer.bytes());
    }
}

#[test]
fn a_transfer_that_never_ends_costs_only_its_own_peer() {
    let Some(shim) = Shim::of("efa") else { return };
    let [mut a, mut b, mut dead] = job(&shim.context());
    shim.set(c"hold", 1);
    let _send = dead.isend(0, 0, vec![1; MIB]);
    let receive = a.irecv(Match::new(2, 0), vec![0; MIB]);
    while a.probe(Match::any()).unwrap().is_some() | dead.progress() | a.progress() {}
    dead.abort();
    shim.set(c"hold", 0);
    a.remove_peer(2);
    assert!(a.test(receive).is_none(), "the card still has the buffer");
    let kept = pass(&mut a, (1, &mut b), buffers(MIB));
    let done = finish(&mut [&mut a, &mut b], receive);
    assert_eq!(done.result.unwrap_err().cause(), Some(Cause::Removed));
    let [mut from, _] = pass(&mut a, (1, &mut b), kept);

    // The buffer that lost its registration gets one new one.
    let (mut into, mut counts) = (done.buffer, Vec::new());
    for _ in 0..4 {
        [from, into] = pass(&mut b, (0, &mut a), [from, into]);
        counts.push(shim.get(c"registrations"));
    }
    assert_eq!(counts[1], counts[3]);
}

#[test]
fn on_opx_a_close_succeeds_only_once_the_peer_has_everything() {
    let Some(shim) = Shim::of("opx") else { return };
    let impatient = shim.builder()().set("transport_close_timeout", "100ms");
    let [mut a, _busy] = job(&impatient.build().unwrap());
    (0..100).for_each(|tag| a.send(1, tag, b"last words").unwrap());
    assert!(a.close().is_err());
}

#[test]
fn a_put_has_landed_when_it_ends() {
    let Some(shim) = Shim::of(RXM) else { return };
    let [mut a, mut b] = job(&shim.context());
    let region = b.expose(3 * MIB).unwrap();
    let remote = attach(&mut a, &mut b, &region);
    for len in [8, 3 * MIB] {
        let mut found = vec![0; len];
        run(&mut a, &mut b, Op::put(remote, 0, pattern(7, len)));
        region.read(0, &mut found).unwrap();
        verify(7, &found);
    }
}

#[test]
fn a_lost_inject_fails_its_peer_and_leaves_no_receive_waiting() {
    let Some(shim) = Shim::of("cxi") else { return };
    let [mut a, mut b] = job(&shim.context());
    pass(&mut a, (1, &mut b), buffers(8));
    shim.set(c"lose_injects", 1);
    a.send(1, 0, b"lost").unwrap();
    let receive = b.irecv(Match::new(0, 0), vec![0; 8]);
    let error = finish(&mut [&mut b, &mut a], receive).result.unwrap_err();
    assert!(error.to_string().contains("has lost a message"), "{error}");
    a.abort();
}

#[test]
fn a_descriptor_that_never_fires_is_not_slept_on() {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let Some(shim) = Shim::of("psm2") else { return };
    let [mut a, mut b] = job(&shim.context());
    while !b.arm() {}
    a.send(1, 0, b"wake").unwrap();
    let limit = Timespec::try_from(Duration::from_secs(20)).unwrap();
    assert_eq!(
        poll(&mut [PollFd::new(&b, PollFlags::IN)], Some(&limit)),
        Ok(1)
    );
}

#[test]
fn psm2_is_used_only_by_name_and_then_outlives_a_peer_that_it_has_not_talked_to() {
    let Some(shim) = Shim::of("psm2") else { return };
    let all = offers(&shim.builder()().build().unwrap());
    assert!(all.offers.is_empty());
    assert!((all.refusals.iter()).any(|it| it.detail.contains("aborts the process")));
    let [mut a, b] = job(&shim.context());
    b.abort();
    let send = a.isend(1, 0, vec![0; MIB]);
    assert_eq!(a.wait(send).result.unwrap_err().cause(), Some(Cause::Lost));
}

#[test]
fn opx_is_found_on_its_card_by_each_releases_name_and_does_not_claim_to_bind() {
    for (version, domain, nic) in [
        ((1, 17), "hfi1", "hfi1_0:1"),
        ((1, 22), "ib1", "hfi1_1:1"),
        (NEW, "hfi1_1", "hfi1_1:1"),
    ] {
        let Some(shim) = Shim::new("opx", version, domain) else {
            return;
        };
        let mut machine = shim.machine();
        // Interfaces need not be numbered as the cards are.
        machine.nics[0].interface = Some("ib1".into());
        let all = offers(&shim.builder()().machine(machine).build().unwrap());
        let found = Vec::from_iter(all.offers.iter().map(|it| (&*it.nic, it.binds_device)));
        assert_eq!(found, [(nic, false)]);
    }
}

/// The port that opx offers, and whether opening it gives a warning that another may be used.
fn opx_opens() -> Option<(String, bool)> {
    let shim = Shim::of("opx")?;
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap()));
    let _subscribed = tracing::subscriber::set_default(subscriber.finish());
    let contexts = [(); 2].map(|()| shim.context());
    let port = offers(&contexts[0]).offers[0].nic.clone();
    let cards = contexts.each_ref().map(Context::introduction);
    contexts[0].open_among(&cards[..]).unwrap();
    let said = std::fs::read_to_string(&log).unwrap();
    Some((port, said.contains("picks its own NIC")))
}

#[test]
fn opx_warns_that_it_picks_among_several_cards() {
    if mca_testkit::is_alone_with(&[])
        && let Some(opened) = opx_opens()
    {
        assert_eq!(opened, ("hfi1_0:1".to_owned(), true));
    }
}

#[test]
fn opx_is_offered_on_the_card_that_the_user_has_fixed() {
    if mca_testkit::is_alone_with(&[("FI_OPX_HFI_SELECT".into(), "1".into())])
        && let Some(opened) = opx_opens()
    {
        assert_eq!(opened, ("hfi1_1:1".to_owned(), false));
    }
}

#[test]
fn an_infiniband_port_that_rxm_does_not_list_is_said_to_lack_an_address() {
    let Some(shim) = Shim::of("efa") else { return };
    let mut machine = shim.machine();
    machine.nics[1].fabric = mca_core::machine::Fabric::InfiniBand;
    let all = offers(&shim.builder()().machine(machine).build().unwrap());
    assert!(all.refusals[0].detail.contains("IPoIB"), "{all:?}");
}

#[test]
fn rxm_warns_of_a_job_that_is_larger_than_its_queue_is_sized_for() {
    if !mca_testkit::is_alone_with(&[("FI_UNIVERSE_SIZE".into(), "2".into())]) {
        return;
    }
    let Some(shim) = Shim::of(RXM) else { return };
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap()));
    let _subscribed = tracing::subscriber::set_default(subscriber.finish());
    let contexts = [(); 3].map(|()| shim.context());
    let cards = contexts.each_ref().map(Context::introduction);
    for size in [2, 3] {
        contexts[0].open_among(&cards[..size]).unwrap();
        let said = std::fs::read_to_string(&log).unwrap();
        assert_eq!(said.contains("set FI_UNIVERSE_SIZE=3"), size == 3, "{said}");
    }
}
