//! One start tag, and hwloc's ways of writing values.

use std::borrow::Cow;

use mca_core::CpuSet;
use mca_core::machine::PciAddress;
use quick_xml::XmlVersion;
use quick_xml::events::BytesStart;

use crate::pci::{self, PciId};

/// As many 32-bit words as a `CpuSet` holds.
const WORD_LIMIT: usize = 2048;
const ATTRIBUTE_LIMIT: usize = 64;

pub(super) struct Element<'a> {
    name: &'a str,
    attributes: Vec<(&'a str, Cow<'a, str>)>,
}

impl<'a> Element<'a> {
    pub(super) fn new(start: &'a BytesStart<'_>) -> Result<Self, String> {
        let attributes = start.attributes().take(ATTRIBUTE_LIMIT).map(|attribute| {
            let attribute = attribute?;
            Ok((
                attribute.key.0,
                attribute.normalized_value(XmlVersion::Implicit1_0)?,
            ))
        });
        let attributes: Result<_, quick_xml::Error> = attributes.collect();
        Ok(Self {
            name: start.name().0,
            attributes: attributes.map_err(|error| format!("the XML is damaged: {error}"))?,
        })
    }

    pub(super) fn is(&self, name: &str) -> bool {
        self.name == name
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let found = self.attributes.iter().find(|(k, _)| *k == key);
        found.map(|(_, value)| value.as_ref())
    }

    fn parsed<T>(&self, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, String> {
        let text = self.get(key).ok_or_else(|| format!("{key} is missing"))?;
        parse(text).ok_or_else(|| {
            let start: String = text.chars().take(40).collect();
            format!("{key}={start:?} is not valid")
        })
    }

    pub(super) fn cpus(&self, key: &str) -> Result<Option<CpuSet>, String> {
        self.get(key).map(|_| self.parsed(key, mask)).transpose()
    }

    pub(super) fn address(&self, key: &str) -> Result<PciAddress, String> {
        self.parsed(key, |text| text.parse().ok())
    }

    /// From `0207 [15b3:1019] [1014:0617] 00`.
    pub(super) fn pci_id(&self) -> Result<PciId, String> {
        if self.get("pci_type").is_none() {
            return Ok(PciId::default());
        }
        self.parsed("pci_type", |text| {
            let mut numbers = hex_fields(text).map(|number| u16::try_from(number?).ok());
            Some(PciId {
                class: numbers.next()??,
                vendor: numbers.next()??,
                device: numbers.next()??,
            })
        })
    }

    /// A PCI bridge has an address, and a host bridge only a range of buses: `0000:[10-1f]`.
    pub(super) fn bridge_name(&self) -> Result<String, String> {
        if self.get("pci_busid").is_some() {
            return Ok(self.address("pci_busid")?.to_string());
        }
        self.parsed("bridge_pci", |text| {
            let mut numbers = hex_fields(text);
            let (domain, bus) = (numbers.next()??, numbers.next()??);
            Some(pci::host_bridge(domain, bus.try_into().ok()?))
        })
    }
}

fn hex_fields(text: &str) -> impl Iterator<Item = Option<u32>> {
    text.split([' ', '[', ']', ':', '-'])
        .filter(|field| !field.is_empty())
        .map(|field| u32::from_str_radix(field, 16).ok())
}

/// From 32-bit words, the highest first, in which an empty word is zero: `0x000000ff,,0x0`.
fn mask(text: &str) -> Option<CpuSet> {
    let mut cpus = Vec::new();
    for (position, word) in text.rsplit(',').enumerate() {
        // `0xf...f` stands for every higher CPU, of which the machine has none.
        if word.is_empty() || word == "0xf...f" {
            continue;
        }
        if position >= WORD_LIMIT {
            return None;
        }
        let mut bits = u32::from_str_radix(word.trim_start_matches("0x"), 16).ok()?;
        while bits != 0 {
            cpus.push(position as u32 * 32 + bits.trailing_zeros());
            bits &= bits - 1;
        }
    }
    Some(cpus.into_iter().collect())
}
