//! What a PCI function is, told from its class and vendor.

use mca_core::machine::{Fabric, PciAddress};

const AMAZON: u16 = 0x1d0f;
const AMD: u16 = 0x1002;
const AMD_CPU: u16 = 0x1022;
const CHELSIO: u16 = 0x1425;
const CISCO: u16 = 0x1137;
const CORNELIS: u16 = 0x434e;
const CRAY: u16 = 0x17db;
const HABANA: u16 = 0x1da3;
const HPE: u16 = 0x1590;
const INTEL: u16 = 0x8086;
const NVIDIA: u16 = 0x10de;
const QLOGIC: u16 = 0x1077;
/// Atheros, Qualcomm, Broadcom, Intel, MediaTek, Ralink and Realtek.
const RADIO_MAKERS: [u16; 7] = [0x168c, 0x17cb, 0x14e4, INTEL, 0x14c3, 0x1814, 0x10ec];
/// ASPEED and Matrox.
const BMC_GRAPHICS_MAKERS: [u16; 2] = [0x1a03, 0x102b];

const INFINIBAND: [u16; 2] = [0x0207, 0x0c06];
const ETHERNET: u16 = 0x0200;
const FABRIC: u16 = 0x0208;
const NETWORK_OTHER: u16 = 0x0280;
const USB: u16 = 0x0c03;
const VGA: u16 = 0x0300;
const DISPLAY_3D: u16 = 0x0302;
const DISPLAY_OTHER: u16 = 0x0380;
const SYSTEM_OTHER: u16 = 0x0880;
const ACCELERATOR: u16 = 0x1200;

/// The numbers by which a PCI function names its kind. All zero for a device that is not on PCI.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PciId {
    pub(crate) class: u16,
    pub(crate) vendor: u16,
    pub(crate) device: u16,
}

impl PciId {
    /// The network of a card that would otherwise pass for Ethernet, InfiniBand or RoCE.
    pub(crate) fn own_fabric(self) -> Option<Fabric> {
        match (self.vendor, self.device) {
            (CRAY, _) | (HPE, 0x0371) => Some(Fabric::Slingshot),
            (AMAZON, 0xefa0..=0xefaf) => Some(Fabric::Efa),
            (INTEL, 0x24f0 | 0x24f1) | (CORNELIS, _) => Some(Fabric::OmniPath),
            (INTEL, _) if self.class == FABRIC => Some(Fabric::OmniPath),
            // usNIC has a verbs device, but sends plain UDP.
            (CISCO, _) => Some(Fabric::Ethernet),
            _ => None,
        }
    }

    /// Whether it is a bridge, or one of the hundreds of functions by which a processor shows its own parts.
    pub(crate) fn is_plumbing(self) -> bool {
        let base_class = self.class >> 8;
        let is_processors = matches!(self.vendor, INTEL | AMD_CPU);
        matches!(self.class, 0x0600..=0x0609)
            || is_processors && matches!(base_class, 0x06 | 0x08 | 0x11 | 0x13 | 0xff)
    }

    pub(crate) fn is_infiniband(self) -> bool {
        INFINIBAND.contains(&self.class)
    }

    pub(crate) fn is_network(self) -> bool {
        matches!(self.class, ETHERNET | FABRIC) || self.is_infiniband()
    }

    /// Wi-Fi has no class of its own, and shares this one with some fabrics' cards.
    pub(crate) fn is_radio(self) -> bool {
        self.class == NETWORK_OTHER && RADIO_MAKERS.contains(&self.vendor)
    }

    pub(crate) fn is_display(self) -> bool {
        matches!(self.class, VGA | DISPLAY_3D | DISPLAY_OTHER)
    }

    pub(crate) fn is_usb_controller(self) -> bool {
        self.class == USB
    }

    pub(crate) fn is_bmc_graphics(self) -> bool {
        self.class == VGA && BMC_GRAPHICS_MAKERS.contains(&self.vendor)
    }

    pub(crate) fn may_speak_iwarp(self) -> bool {
        matches!(self.vendor, CHELSIO | INTEL | QLOGIC)
    }

    /// Whether it computes. A management controller's VGA and a CPU's own graphics do not.
    pub(crate) fn is_gpu(self, address: PciAddress) -> bool {
        match (self.vendor, self.class) {
            (NVIDIA, VGA | DISPLAY_3D | DISPLAY_OTHER) => true,
            (AMD, DISPLAY_3D | DISPLAY_OTHER | ACCELERATOR) | (HABANA, ACCELERATOR) => true,
            // Inferentia and Trainium.
            (AMAZON, SYSTEM_OTHER) => (0x7064..=0x7fff).contains(&self.device),
            // Lower numbers are the ATI chips of server boards, and the graphics in APUs.
            (AMD, VGA) => self.device >= 0x6600,
            (INTEL, DISPLAY_3D | DISPLAY_OTHER) => address != PciAddress::new(0, 0, 2, 0),
            _ => false,
        }
    }

    pub(crate) fn gpu_name(self) -> String {
        let device = self.device;
        match self.vendor {
            NVIDIA => format!("NVIDIA {device:04x}"),
            AMAZON => format!("AWS Neuron {device:04x}"),
            AMD => format!("AMD {device:04x}"),
            INTEL | HABANA => format!("Intel {device:04x}"),
            vendor => format!("{vendor:04x}:{device:04x}"),
        }
    }
}

/// A host bridge's name, as in sysfs.
pub(crate) fn host_bridge(domain: u32, bus: u8) -> String {
    format!("pci{domain:04x}:{bus:02x}")
}

/// Bits per second of a link, from each lane's gigatransfers per second.
pub(crate) fn link_bandwidth(transfers: f64, lanes: f64) -> Option<u64> {
    let payload = match transfers {
        ..8.0 => 8.0 / 10.0,
        ..64.0 => 128.0 / 130.0,
        _ => 242.0 / 256.0,
    };
    slot_bandwidth((transfers * lanes * payload / 8.0) as f32)
}

/// Bits per second from hwloc's gigabytes per second, in which 0 is unknown.
pub(crate) fn slot_bandwidth(gigabytes: f32) -> Option<u64> {
    let megabits = (f64::from(gigabytes) * 8e3).round();
    (1.0..1e9)
        .contains(&megabits)
        .then(|| megabits as u64 * 1_000_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accelerators_are_told_from_their_vendors_other_devices() {
        for (class, vendor, device, computes) in [
            (SYSTEM_OTHER, AMAZON, 0x7164, true),
            (VGA, AMAZON, 0x1111, false),
            (ACCELERATOR, AMD, 0x74a0, true),
            (DISPLAY_OTHER, INTEL, 0x0bd6, true),
            (0x0680, NVIDIA, 0x22a3, false),
        ] {
            let id = PciId {
                class,
                vendor,
                device,
            };
            assert_eq!(
                id.is_gpu(PciAddress::new(0, 0x10, 0, 0)),
                computes,
                "{id:x?}"
            );
        }
    }
}
