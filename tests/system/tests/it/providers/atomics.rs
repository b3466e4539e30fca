//! Atomics by cxi's card, which are not atomic with the CPU's.

use mca_runtime::{Atomic, Endpoint, Op, TransferError};
use mca_system::job;

use super::shim::Shim;
use super::{attach, finish, run};

fn ends<const N: usize>(shim: &Shim, atomics: &str) -> [Endpoint; N] {
    let builder = shim.builder()()
        .set("transport_atomics", atomics)
        .set("transport_base_verbose", "-1");
    job(&builder.build().unwrap())
}

#[test]
fn every_origin_and_the_owner_go_through_the_card() {
    let Some(shim) = Shim::of("cxi") else { return };
    let [mut owner, mut origin] = ends(&shim, "card");
    let region = owner.expose(16).unwrap();
    let remote = attach(&mut origin, &mut owner, &region);
    let own = owner.attach(region.key()).unwrap();

    // The owner does not poll meanwhile.
    let swap_if = |expected, new| Atomic::CompareSwap { expected, new };
    let all = [
        Atomic::Add(2),
        Atomic::Swap(40),
        swap_if(1, 9),
        swap_if(40, 41),
    ];
    let found = all.map(|operation| {
        let request = origin.submit(Op::atomic(remote, 8, operation));
        finish(&mut [&mut origin], request).output.value().unwrap()
    });
    assert_eq!((found, region.load(8)), ([0, 2, 40, 40], Ok(41)));

    for round in 0..100 {
        let add = origin.submit(Op::atomic(remote, 0, Atomic::Add(1)));
        assert_eq!(owner.fetch_add(own, 0, 1), Ok(2 * round + 1));
        assert_eq!(origin.wait(add).output.value(), Some(2 * round));
    }
    assert_eq!((region.load(0), shim.get(c"atomics")), (Ok(200), 204));

    shim.set(c"lose_atomics", 1);
    let lost = owner.fetch_add(own, 0, 1);
    assert!(matches!(lost, Err(TransferError::InDoubt { .. })));
    assert_eq!(owner.fetch_add(own, 0, 1), Ok(201));
    assert_eq!(origin.fetch_add(remote, 0, 1), Ok(202));

    // Unasked, the card does none, and asked in vain, that is said.
    let before = shim.get(c"atomics");
    let [mut owner, mut origin] = ends(&shim, "auto");
    let region = owner.expose(8).unwrap();
    let remote = attach(&mut origin, &mut owner, &region);
    run(
        &mut origin,
        &mut owner,
        Op::atomic(remote, 0, Atomic::Add(1)),
    );
    assert_eq!((region.load(0), shim.get(c"atomics")), (Ok(1), before));
    shim.set(c"lacks_sum", 1);
    let [mut owner] = ends(&shim, "card");
    let error = owner.expose(8).unwrap_err().to_string();
    assert!(error.contains("no card that does atomics"), "{error}");
}
