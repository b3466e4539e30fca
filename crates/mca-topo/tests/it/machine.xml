<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<!-- A made-up machine. It has no PU objects, and its second package was outside the exporter's cgroup. -->
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x00000001,,0x0000000f">
    <info name="HostName" value="ash &amp; elm"/>
    <object type="Package" os_index="0" cpuset="0x00000001,,0x0000000f">
      <object type="NUMANode" os_index="0" cpuset="0x0000000f"/>
      <object type="NUMANode" os_index="2" cpuset="0x00000001,,0x0"/>
      <object type="NUMANode" os_index="5" subtype="HBM" cpuset="0x0000000f"/>
      <object type="NUMANode" os_index="1" subtype="CXL-DRAM" cpuset="0x00000001,,0x0000000f"/>
      <object type="Group" cpuset="0x0000000f">
        <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[10-11]">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[11-11]" pci_busid="0000:10:01.0" pci_type="0604 [8086:2030] [0000:0000] 04">
            <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0280 [15b3:1003] [15b3:0050] 00" pci_link_speed="7.876923">
              <object type="OSDev" name="eth2" osdev_type="2">
                <info name="Address" value="02:00:00:00:00:01"/>
                <info name="Port" value="2"/>
              </object>
              <object type="OSDev" name="mlx4_0" osdev_type="3">
                <info name="Port1State" value="4"/>
                <info name="Port1LID" value="0x2a"/>
                <info name="Port2State" value="1"/>
                <info name="Port2LID" value="0x0"/>
              </object>
            </object>
            <object type="PCIDev" pci_busid="0000:11:01.0" pci_type="1200 [1002:74a1] [1002:74a1] 00"/>
            <object type="PCIDev" pci_busid="0000:11:02.0" pci_type="0300 [1002:515e] [1028:01b2] 02"/>
            <object type="PCIDev" pci_busid="0000:11:03.0" pci_type="0300 [102b:0536] [1028:0716] 04"/>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x0" complete_cpuset="0x000000f0">
      <object type="OSDev" name="far0" osdev_type="2"/>
    </object>
    <object type="OSDev" name="anywhere0" osdev_type="2"/>
  </object>
</topology>
