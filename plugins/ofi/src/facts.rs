//! What differs between libfabric's providers, as their sources show it.

use crate::sys::version;

/// Who moves the bytes of a put or get.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rma {
    /// The provider's code at both ends. That goes on after a key has ended, and cannot be stopped for one
    /// peer, so it is never lent the caller's memory.
    Software,
    /// The card. Ending the local registration stops it.
    Card,
    /// The card, which ends every transfer by itself, and can be stopped in no other way.
    CardAlone,
    /// As `Card` on some cards and `Software` on others, as the endpoint says. It is `Software` within a host
    /// until shared memory is turned off. A transfer may wait in the provider, holding its registration, until
    /// the peer's address is removed.
    AsEfaSays,
}

/// When closing an endpoint does harm, so that it is leaked instead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Closing {
    Safe,
    /// It waits for its sends to end, and one to a frozen peer never does.
    HangsWhileSending,
    /// It crashes if a message comes meanwhile, in releases before this.
    CrashesBefore(u32),
}

/// How a provider's card moves GPU memory.
#[derive(Clone, Copy)]
pub(crate) struct GpuFacts {
    /// The first release in which it can.
    pub(crate) since: u32,
    /// The variable and value without which the CPU copies short transfers.
    pub(crate) needs: Option<(&'static str, &'static str)>,
    /// Whether `FI_HMEM` costs a process that has only host memory.
    pub(crate) burdens_host: bool,
    /// Whether it is given a dma-buf. The others get their own: cxi ignores ours, and rxm reads it as an address.
    pub(crate) takes_dma_buf: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Facts {
    /// Whether the kernel's IP stack carries its traffic.
    pub(crate) over_sockets: bool,
    /// Whether a send's completion can say that it has arrived. If not, the peer gives receipts.
    pub(crate) proves_arrival: bool,
    /// The longest message that it sends with no rendezvous and in one piece.
    pub(crate) message: usize,
    pub(crate) rma: Rma,
    /// The first release in which long bodies can be read from bounce buffers: it sends their bytes in order, and
    /// a connection may end in the middle.
    pub(crate) bounces_since: Option<u32>,
    pub(crate) gpu: Option<GpuFacts>,
    /// Whether the card does atomics. None promises that they are atomic with the CPU's. rxm, efa, opx and psm do
    /// them in the target's polls, as frames do.
    pub(crate) card_atomics: bool,
    /// Options of the domain that make keys end when they are closed.
    pub(crate) key_options: &'static [(i32, bool)],
    /// Flags that keep a registration out of its cache, where a key outlives its closing.
    pub(crate) uncached: u64,
    /// Whether a write can end before its bytes are in the target's memory.
    pub(crate) writes_end_early: bool,
    /// Whether its queue's descriptor turns readable with no thread of its own, and is otherwise quiet.
    pub(crate) signals: bool,
    /// Whether messages arrive in order, so that a later one speaks for those before it, or shows a gap. Only then
    /// may small ones be sent with no completion, since nothing says which of those has failed.
    pub(crate) keeps_order: bool,
    /// Whether it may drop the first messages, when both ends connect at once.
    pub(crate) loses_openings: bool,
    /// Whether it aborts on an error that belongs to no operation, unless an event queue takes that.
    pub(crate) needs_event_queue: bool,
    pub(crate) closing: Closing,
    /// Whether an address may be removed while an injected message is on its way there.
    pub(crate) removes_addresses: bool,
    /// Whether it opens the card that its domain names.
    pub(crate) binds_device: bool,
    /// Whether its queue overruns with more peers than `FI_UNIVERSE_SIZE`.
    pub(crate) counts_on_universe: bool,
    /// Whether it aborts when a first send cannot connect. It is then used only by name, and connects
    /// to each peer as that is added, when it is most likely to be alive.
    pub(crate) aborts_on_connect: bool,
}

/// What is safe to assume of any provider.
const UNKNOWN: Facts = Facts {
    over_sockets: false,
    proves_arrival: false,
    message: 64 << 10,
    rma: Rma::Software,
    bounces_since: None,
    gpu: None,
    card_atomics: false,
    key_options: &[],
    uncached: 0,
    writes_end_early: false,
    signals: false,
    keeps_order: false,
    loses_openings: false,
    needs_event_queue: false,
    closing: Closing::Safe,
    removes_addresses: false,
    binds_device: true,
    counts_on_universe: false,
    aborts_on_connect: false,
};

const TCP: Facts = Facts {
    over_sockets: true,
    // Before that, a read that has half arrived is freed twice.
    bounces_since: Some(version(1, 18)),
    signals: true,
    keeps_order: true,
    loses_openings: true,
    removes_addresses: true,
    ..UNKNOWN
};

const SHORT_MESSAGE: usize = 16 << 10;
/// `FI_OPT_CXI_SET_MR_MATCH_EVENTS` and `FI_OPT_CXI_SET_PROV_KEY_CACHE`.
const CXI_MATCH_EVENTS: i32 = -(0xccc << 16) + 3;
const CXI_KEY_CACHE: i32 = -(0xccc << 16) + 7;
/// `OFI_MR_NOCACHE`.
const NO_CACHE: u64 = 1 << 60;

/// The first whose EFA endpoints can turn shared memory off.
pub(crate) const EFA_LENDS: u32 = version(1, 21);

/// rxm cuts up longer messages, and some releases crash if a connection ends between the pieces.
fn rxm_buffer() -> usize {
    let given = std::env::var("FI_OFI_RXM_BUFFER_SIZE").ok();
    (given.and_then(|size| size.parse().ok()))
        .map_or(SHORT_MESSAGE, |size: usize| size.clamp(2 << 10, 1 << 20))
}

impl Facts {
    pub(crate) fn of(driver: &str) -> Self {
        match driver {
            "tcp" => TCP,
            "net" => Self {
                signals: false,
                ..TCP
            },
            "tcp;ofi_rxm" | "net;ofi_rxm" => Self {
                message: rxm_buffer(),
                loses_openings: false,
                ..TCP
            },
            "udp;ofi_rxd" | "sockets" => Self {
                over_sockets: true,
                ..UNKNOWN
            },
            "verbs;ofi_rxm" => Self {
                proves_arrival: true,
                message: rxm_buffer(),
                rma: Rma::Card,
                gpu: Some(GpuFacts {
                    since: version(1, 17),
                    // mlx5 brings a read of up to 64 bytes in its completion.
                    needs: Some(("MLX5_SCATTER_TO_CQE", "0")),
                    // rxm pins its buffers through CUDA, which makes a context.
                    burdens_host: true,
                    takes_dma_buf: false,
                }),
                uncached: NO_CACHE,
                writes_end_early: true,
                signals: true,
                keeps_order: true,
                // The oldest that has been seen not to.
                closing: Closing::CrashesBefore(version(2, 6)),
                removes_addresses: true,
                counts_on_universe: true,
                ..UNKNOWN
            },
            "efa" => Self {
                proves_arrival: true,
                rma: Rma::AsEfaSays,
                gpu: Some(GpuFacts {
                    since: EFA_LENDS,
                    needs: None,
                    burdens_host: false,
                    takes_dma_buf: true,
                }),
                signals: true,
                needs_event_queue: true,
                closing: Closing::HangsWhileSending,
                ..UNKNOWN
            },
            "cxi" => Self {
                proves_arrival: true,
                message: SHORT_MESSAGE,
                rma: Rma::CardAlone,
                gpu: Some(GpuFacts {
                    since: version(2, 3),
                    // A short write would go inside its command.
                    needs: Some(("FI_CXI_DISABLE_NON_INJECT_RMA_IDC", "1")),
                    // Every short message is then looked up in the cache, and copied once more.
                    burdens_host: true,
                    takes_dma_buf: false,
                }),
                // Only its add can go by PCIe, and that is in no order with the rest.
                card_atomics: true,
                key_options: &[(CXI_KEY_CACHE, false), (CXI_MATCH_EVENTS, true)],
                signals: true,
                keeps_order: true,
                ..UNKNOWN
            },
            "opx" => Self {
                binds_device: false,
                ..UNKNOWN
            },
            "psm2" | "psm3" => Self {
                aborts_on_connect: true,
                ..UNKNOWN
            },
            _ => UNKNOWN,
        }
    }
}
