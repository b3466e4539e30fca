//! Identities, parameters and offers, which cross in both directions.

use mca_core::link;
use mca_core::param::{self, Kind};

use super::{
    Arena, Growing, Identity, Offer, Param, Synonym, decode_fabric, encode_fabric, nodes, optional,
    string,
};

impl Identity {
    pub(crate) fn new(link::Identity { id, secret, .. }: link::Identity) -> Self {
        Self { id, secret }
    }

    pub(crate) fn to_rust(self) -> link::Identity {
        link::Identity::new(self.id, self.secret)
    }
}

impl Param {
    pub(crate) fn new(param: &param::Param, arena: &mut Arena) -> Self {
        let (kind, bounds, words) = match param.kind() {
            Kind::Bool => (1, None, None),
            Kind::TriState => (2, None, None),
            Kind::Int { min, max } => (3, Some((*min, *max)), None),
            Kind::Size { min, max } => (4, Some((min.cast_signed(), max.cast_signed())), None),
            Kind::Duration => (5, None, None),
            Kind::Bandwidth => (6, None, None),
            Kind::OneOf(words) => (7, None, Some(words.join(","))),
            Kind::AnyOf(words) => (8, None, Some(words.join(","))),
            Kind::List => (9, None, None),
            Kind::Verbosity => (10, None, None),
            Kind::Float { .. } => (11, Some((0, 0)), None),
            _ => (0, None, None),
        };
        let (min, max) = bounds.unwrap_or_default();
        let (float_min, float_max) = match *param.kind() {
            Kind::Float { min, max } => (min, max),
            _ => (0.0, 0.0),
        };
        Self {
            size: Self::SIZE,
            kind,
            name: arena.text(param.name()),
            default_text: arena.text(param.default_text()),
            help: arena.text(param.help()),
            words: arena.optional(words),
            synonyms: arena.chain(param.synonyms().iter(), |arena, synonym, next| {
                let values: Vec<_> = synonym
                    .values()
                    .iter()
                    .map(|(from, to)| format!("{from}={to}"))
                    .collect();
                Synonym {
                    size: Synonym::SIZE,
                    deprecated: synonym.is_deprecated(),
                    next,
                    name: arena.text(synonym.name()),
                    values: arena.text(values.join(",")),
                }
            }),
            min,
            max,
            bounded: bounds.is_some(),
            job_wide: param.is_job_wide(),
            level: param.info_level(),
            float_min,
            float_max,
            secret: param.is_secret(),
        }
    }

    /// Its pointers must be valid. A kind from a later release is read as text.
    pub(crate) unsafe fn to_rust(self) -> param::Param {
        // SAFETY: as the caller promises.
        let text = |text| unsafe { string(text) };
        let words = || {
            text(self.words)
                .split(',')
                .map(|word| word.trim().to_owned())
                .collect()
        };
        let kind = match self.kind {
            1 => Kind::Bool,
            2 => Kind::TriState,
            3 if self.bounded => Kind::int(self.min..=self.max),
            3 => Kind::int(i64::MIN..=i64::MAX),
            4 if self.bounded => Kind::size(self.min.cast_unsigned()..=self.max.cast_unsigned()),
            4 => Kind::size(0..=i64::MAX.cast_unsigned()),
            5 => Kind::Duration,
            6 => Kind::Bandwidth,
            7 => Kind::OneOf(words()),
            8 => Kind::AnyOf(words()),
            9 => Kind::List,
            10 => Kind::Verbosity,
            11 if self.bounded => Kind::float(self.float_min..=self.float_max),
            11 => Kind::float(f64::MIN..=f64::MAX),
            _ => Kind::Text,
        };
        let mut param = param::Param::new(
            &text(self.name),
            kind,
            &text(self.default_text),
            &text(self.help),
        );
        if self.level != 0 {
            param = param.level(self.level);
        }
        if self.job_wide {
            param = param.job_wide();
        }
        if self.secret {
            param = param.secret();
        }
        // SAFETY: as the caller promises.
        for synonym in unsafe { nodes(self.synonyms, |synonym| synonym.next) } {
            let (name, values) = (text(synonym.name), text(synonym.values));
            let values: Vec<_> = values
                .split(',')
                .filter_map(|pair| pair.split_once('='))
                .collect();
            param = if synonym.deprecated {
                param.deprecated(&name)
            } else {
                param.synonym_with_values(&name, &values)
            };
        }
        param
    }
}

impl Offer {
    pub(crate) fn new(offer: &mca_core::Offer, arena: &mut Arena) -> Self {
        let (fabric, fabric_name) = encode_fabric(&offer.fabric);
        Self {
            size: Self::SIZE,
            fabric,
            fabric_name: arena.optional(fabric_name),
            fabric_rdma: offer.fabric.is_rdma(),
            device: arena.text(&offer.device),
            nic: arena.text(&offer.nic),
            driver: arena.text(&offer.driver),
            address: arena.optional(offer.address),
            pci: arena.optional(offer.pci),
            bandwidth: offer.bandwidth.unwrap_or(0),
            preference: offer.preference,
            remote_memory: offer.remote_memory,
            needs_registration: offer.needs_registration,
            gpu_memory: offer.gpu_memory,
            binds_device: offer.binds_device,
            predicted: offer.predicted,
        }
    }

    /// Its pointers must be valid.
    pub(crate) unsafe fn to_rust(self) -> Result<mca_core::Offer, Box<dyn std::error::Error>> {
        // SAFETY: as the caller promises.
        let text = |text| unsafe { optional(text) }.filter(|text| !text.is_empty());
        let mut offer = mca_core::Offer::default();
        offer.fabric = decode_fabric(self.fabric, text(self.fabric_name), self.fabric_rdma)?;
        offer.device = text(self.device).unwrap_or_default();
        offer.nic = text(self.nic).unwrap_or_default();
        offer.driver = text(self.driver).unwrap_or_default();
        offer.address = text(self.address).map(|text| text.parse()).transpose()?;
        offer.pci = text(self.pci).map(|text| text.parse()).transpose()?;
        offer.bandwidth = Some(self.bandwidth).filter(|&bits| bits != 0);
        offer.preference = self.preference;
        offer.remote_memory = self.remote_memory;
        offer.needs_registration = self.needs_registration;
        offer.gpu_memory = self.gpu_memory;
        offer.binds_device = self.binds_device;
        offer.predicted = self.predicted;
        Ok(offer)
    }
}
