//! The ways in which the parameters do not let GPU memory move.

use mca_param::Params;

/// For each way that GPU memory may not move, the setting that says so, with its source.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Bans {
    /// Straight between neighbours.
    pub ipc: Option<String>,
    /// Straight through an RDMA card.
    pub rdma: Option<String>,
    /// In any way.
    pub all: Option<String>,
}

impl Bans {
    /// The setting of this switch, with its source, if it is off.
    pub fn by(params: &Params, name: &str) -> Option<String> {
        let is_off = params.get::<Option<bool>>(name).ok()? == Some(false);
        is_off.then(|| params.cite(name))
    }

    /// The framework's own, and then `others`.
    pub(crate) fn read(params: &Params, others: impl Iterator<Item = Self>) -> Self {
        let own = Self {
            ipc: Self::by(params, "transport_gpu_ipc"),
            rdma: Self::by(params, "transport_gpu_rdma"),
            all: None,
        };
        others.fold(own, |first, other| Self {
            ipc: first.ipc.or(other.ipc),
            rdma: first.rdma.or(other.rdma),
            all: first.all.or(other.all),
        })
    }
}
