//! shm where the kernel forbids copies between processes.

use mca_system::{Order, Process, connect};

use crate::{LENS, local, transport_to};

#[test]
fn large_messages_fall_back_to_the_rings() {
    for mode in ["auto", "get", "put", "rkey_ptr"] {
        // Ranks 0 and 1 are both confined, and each is alone in that when it talks to rank 2.
        let launcher = local("shm").with(&[("transport_rndv_mode", mode)]);
        let mut ranks = [(); 3].map(|()| launcher.start());
        for rank in &mut ranks[..2] {
            rank.ask::<()>(Order::ForbidSingleCopy);
        }
        connect(&mut ranks);
        for _ in 0..2 {
            Process::all_to_all(&mut ranks, LENS);
        }
        assert_eq!(transport_to(&mut ranks[0], 1), "shm");
    }
}
