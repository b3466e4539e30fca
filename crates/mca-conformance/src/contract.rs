//! What a link owes that no well-behaved endpoint would find out, so these cases drive bare links.

mod end;
mod renewal;

pub(crate) use end::Bench;
use end::End;
use mca_runtime::mca_core::link::Identity;

pub(crate) type Case = (&'static str, fn(&Bench) -> Result<(), String>);

pub(crate) const CASES: &[Case] = &[
    ("link::hears_only_those_who_show_the_secret", secret),
    ("link::refuses_what_is_no_address", address),
    ("link::says_when_it_holds_frames", holds),
    ("link::a_renewed_peer_hears_nothing_stale", renewal::stale),
    ("link::renews_a_peer_in_a_transfer", renewal::transfer),
    ("link::keys_outlast_a_renewal", renewal::keys),
];

/// Shows that frames do flow from `sender`, so that silence from another means something.
fn heard(
    bench: &Bench,
    ends: &mut [&mut End],
    receiver: usize,
    sender: usize,
) -> Result<(), String> {
    let (id, mut sent) = (ends[receiver].identity.id, false);
    let has_come = bench.until(ends, |ends| {
        sent = sent || ends[sender].send(id, 8);
        ends[receiver].heard_from(ends[sender].identity.id) > 0
    });
    has_come
        .then_some(())
        .ok_or_else(|| format!("a true peer's frame never came{}", ends[sender].trouble()))
}

fn secret(bench: &Bench) -> Result<(), String> {
    for is_peer in [true, false] {
        let [mut owner, mut friend, mut stranger] = [bench.open()?, bench.open()?, bench.open()?];
        owner.befriend(&friend)?;
        friend.befriend(&owner)?;
        if is_peer {
            owner.befriend(&stranger)?;
        }
        // Wrong in every bit, since a link whose frames each show the secret may show only a part.
        let (id, guess) = (owner.identity.id, owner.identity.secret.map(|byte| !byte));
        // A link may find out at once.
        if stranger
            .add(Identity::new(id, guess), &owner.link.address())
            .is_err()
        {
            continue;
        }
        let mut sent = false;
        let mut try_the_door = |ends: &mut [&mut End]| sent = sent || ends[2].send(id, 8);
        let ends = &mut [&mut owner, &mut friend, &mut stranger];
        bench.linger(ends, &mut try_the_door);
        heard(bench, ends, 0, 1)?;
        bench.linger(ends, &mut try_the_door);
        if !is_peer {
            // It may have left the frame unread until now.
            let [owner, _, stranger] = ends;
            owner.befriend(stranger)?;
            bench.linger(ends, &mut try_the_door);
        }
        if owner.heard_from(stranger.identity.id) > 0 {
            return Err("it delivered a frame whose sender had the wrong secret; \
                        hear only those whom `Identity::accepts`"
                .to_owned());
        }
    }
    Ok(())
}

fn address(bench: &Bench) -> Result<(), String> {
    let [mut owner, mut friend] = [bench.open()?, bench.open()?];
    let own_length = friend.link.address().len();
    // None of these could lead anywhere, and nothing is sent to them.
    for length in [0, 3, own_length + 4099] {
        if length != own_length && owner.add(Bench::identity(), &vec![0xff; length]).is_ok() {
            return Err(format!(
                "add_peer took {length} bytes of 0xff for an address; check an address, and return an error"
            ));
        }
    }
    owner.befriend(&friend)?;
    friend.befriend(&owner)?;
    heard(bench, &mut [&mut owner, &mut friend], 1, 0)
}

fn holds(bench: &Bench) -> Result<(), String> {
    let [mut sender, mut receiver] = [bench.open()?, bench.open()?];
    sender.befriend(&receiver)?;
    receiver.befriend(&sender)?;
    let (from, to) = (sender.identity.id, receiver.identity.id);
    let (longest, mut sent) = (sender.link.abilities().max_body, 0);
    // One frame before there is a connection, a burst of short ones, and long ones until there is no room.
    for (most, length) in [(1, 8), (64, 8), (bench.flood().div_ceil(longest), longest)] {
        let before = sent;
        let ends = &mut [&mut sender, &mut receiver];
        let began = bench.until(ends, |ends| {
            while sent < before + most && ends[0].send(to, length) {
                sent += 1;
            }
            sent > before
        });
        if !began {
            return Err(format!("it never has room for a frame{}", sender.trouble()));
        }
        ends[0].link.flush();
        if !bench.until(ends, |ends| !ends[0].holds(to)) {
            return Err(format!(
                "`holds` stays true while both ends poll{}",
                sender.trouble()
            ));
        }
        // The sender now computes, and polls no more.
        if !bench.until(&mut [&mut receiver], |ends| {
            ends[0].heard_from(from) == sent
        }) {
            return Err(format!(
                "`holds` is false, yet only {} of {sent} frames came once the sender stopped polling{}",
                receiver.heard_from(from),
                receiver.trouble()
            ));
        }
    }
    Ok(())
}
