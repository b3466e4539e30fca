//! What sysfs tells of where a port leads.

use std::fs;
use std::path::Path;

use super::sysfs;

/// Whether the interface in `folder` is Wi-Fi or a mobile modem.
pub(super) fn is_radio(folder: &Path) -> bool {
    let events = sysfs::text(folder.join("uevent")).unwrap_or_default();
    let mut lines = events.lines();
    lines.any(|line| matches!(line, "DEVTYPE=wlan" | "DEVTYPE=wwan"))
        || ["wireless", "phy80211"]
            .iter()
            .any(|mark| folder.join(mark).exists())
}

/// Whether `device` is the USB NIC that a BMC shows to its host.
pub(super) fn leads_to_bmc(root: &Path, device: &Path) -> bool {
    let Some(usb) = device.parent() else {
        return false;
    };
    let id = |file| u16::from_str_radix(&sysfs::text(usb.join(file))?, 16).ok();
    let says_so = |file| sysfs::text(usb.join(file)).is_some_and(|text| text.contains("BMC"));
    match id("idVendor").zip(id("idProduct")) {
        // AMI and Insyde write BMC firmware. The others are Dell's iDRAC, HPE's iLO and IBM's or Lenovo's IMM.
        Some(
            (0x046b | 0x0b1f, _) | (0x413c, 0xa102) | (0x03f0, 0x2927) | (0x04b3, 0x0325 | 0x4010),
        ) => true,
        // Linux's own gadget, which on a host with a BMC is that.
        Some((0x0525 | 0x1d6b, _)) if !sysfs::entries(root.join("sys/class/ipmi")).is_empty() => {
            true
        }
        Some(_) => says_so("product") || says_so("manufacturer"),
        None => false,
    }
}

/// Whether the InfiniBand device in `folder` is there to manage NVSwitches.
pub(super) fn leads_to_nvswitches(folder: &Path) -> bool {
    const MARK: &[u8] = b"SMDL=SW_MNG";
    // Only root may read the product data that has the mark. Anyone may read which firmware the card has.
    const FIRMWARE: [&str; 2] = ["MT_0000001121", "NVD0000000079"];
    let is_marked = |data: Vec<u8>| data.windows(MARK.len()).any(|part| part == MARK);
    sysfs::text(folder.join("board_id")).is_some_and(|id| FIRMWARE.contains(&&*id))
        || fs::read(folder.join("device/vpd")).is_ok_and(is_marked)
}
