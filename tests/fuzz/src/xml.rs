//! The XML of `lstopo` and of NCCL, and selection on what loads.

use mca_testkit::machines;

use crate::selection::load_and_choose;

const NCCL: &str = r#"<!-- A dump. --><system version="1">
<cpu numaid="1" affinity="000000f0,00000000">
  <pci busid="0000:10:00.0" class="0x060400">
    <pci busid="0000:11:00.0" class="0x030200" vendor="0x10de" device="0x2330"><gpu dev="0"/></pci>
    <pci busid="0000:12:00.0" class="0x020000" link_speed="16.0 GT/s PCIe" link_width="16">
      <nic><net name="mlx5_0" port="1" speed="200000"/></nic>
    </pci>
  </pci>
  <nic><net name="eth0" port="0" speed="10000"/></nic>
</cpu></system>"#;

pub(crate) fn run(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| !text.starts_with('{') && load_and_choose(text))
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let all = machines::ALL.into_iter().map(|(_, xml)| xml());
    Vec::from_iter(all.chain([NCCL.to_owned()]).map(String::into_bytes))
}
