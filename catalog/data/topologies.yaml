# NCCL topology files, for machines whose PCI tree NCCL cannot read correctly by itself.
kind: Topology
name: azure-a100
xml: |
  <system version="1">
    <cpu numaid="0" affinity="ffffffff,ffff0000,00000000" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="106">
      <pci busid="ffff:ff:01.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0001:00:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16"/>
        <pci busid="0101:00:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:02.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0002:00:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16"/>
        <pci busid="0102:00:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:03.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0003:00:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16"/>
        <pci busid="0103:00:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:04.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="0004:00:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16"/>
        <pci busid="0104:00:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16"/>
      </pci>
    </cpu>
    <cpu numaid="1" affinity="00000000,0000ffff,ffffffff" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="106">
      <pci busid="ffff:ff:05.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="000b:00:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16"/>
        <pci busid="0105:00:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:06.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="000c:00:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16"/>
        <pci busid="0106:00:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:07.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="000d:00:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16"/>
        <pci busid="0107:00:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:08.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
        <pci busid="000e:00:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16"/>
        <pci busid="0108:00:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16"/>
      </pci>
    </cpu>
  </system>
---
kind: Topology
name: azure-h100
xml: |
  <system version="1">
    <cpu numaid="0" affinity="ffffffff,ffff0000,00000000" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
      <pci busid="ffff:ff:01.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16" vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
        <pci busid="0001:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
        <pci busid="0101:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:02.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16" vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
        <pci busid="0002:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
        <pci busid="0102:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:03.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16" vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
        <pci busid="0003:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
        <pci busid="0103:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:04.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16" vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
        <pci busid="0008:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
        <pci busid="0104:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
      </pci>
    </cpu>
    <cpu numaid="1" affinity="00000000,0000ffff,ffffffff" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
      <pci busid="ffff:ff:05.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16" vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
        <pci busid="0009:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
        <pci busid="0105:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:06.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16" vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
        <pci busid="000a:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
        <pci busid="0106:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:07.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16" vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
        <pci busid="000b:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
        <pci busid="0107:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
      </pci>
      <pci busid="ffff:ff:08.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16" vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
        <pci busid="000c:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
        <pci busid="0108:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
      </pci>
    </cpu>
  </system>
---
kind: Topology
name: oci-gb300
xml: |
  <system version="1">
    <cpu host_hash="0x4b9db160b10a9775" numaid="0" affinity="0000,00000000,000000ff,ffffffff,ffffffff" arch="arm64">
      <pci busid="0008:01:00.0" class="0x060400" vendor="0x15b3" device="0x197c" subsystem_vendor="0x0000" subsystem_device="0x0000" link_speed="16.0 GT/s PCIe" link_width="1">
        <pci busid="0008:03:00.0" class="0x080100" vendor="0x15b3" device="0x2100" subsystem_vendor="0x15b3" subsystem_device="0x0208" link_speed="64.0 GT/s PCIe" link_width="16">
          <nic>
            <net name="mlx5_1_dma" dev="1" latency="0" speed="800000" port="1" guid="0x7ce4410003e72008" maxconn="131072" gdr="1" net="1" gin="1"/>
          </nic>
        </pci>
        <pci busid="0008:04:00.0" class="0x060400" vendor="0x15b3" device="0x197c" subsystem_vendor="0x0000" subsystem_device="0x0000" link_speed="64.0 GT/s PCIe" link_width="16">
          <pci busid="0008:06:00.0" class="0x030200" vendor="0x10de" device="0x31c2" subsystem_vendor="0x10de" subsystem_device="0x21f1" link_speed="64.0 GT/s PCIe" link_width="16">
            <gpu dev="0" sm="103" rank="0" gdr="1">
              <nvlink target="fffffff:ff:ff.0" count="18" tclass="0x068000"/>
              <c2c bw="44712" count="5"/>
            </gpu>
          </pci>
        </pci>
      </pci>
      <pci busid="0009:01:00.0" class="0x060400" vendor="0x15b3" device="0x197c" subsystem_vendor="0x0000" subsystem_device="0x0000" link_speed="16.0 GT/s PCIe" link_width="1">
        <pci busid="0009:03:00.0" class="0x080100" vendor="0x15b3" device="0x2100" subsystem_vendor="0x15b3" subsystem_device="0x0208" link_speed="64.0 GT/s PCIe" link_width="16">
          <nic>
            <net name="mlx5_0_dma" dev="0" latency="0" speed="800000" port="1" guid="0x5ce4410003e72008" maxconn="131072" gdr="1" net="1" gin="1"/>
          </nic>
        </pci>
        <pci busid="0009:04:00.0" class="0x060400" vendor="0x15b3" device="0x197c" subsystem_vendor="0x0000" subsystem_device="0x0000" link_speed="64.0 GT/s PCIe" link_width="16">
          <pci busid="0009:06:00.0" class="0x030200" vendor="0x10de" device="0x31c2" subsystem_vendor="0x10de" subsystem_device="0x21f1" link_speed="64.0 GT/s PCIe" link_width="16">
            <gpu dev="1" sm="103" rank="1" gdr="1">
              <nvlink target="fffffff:ff:ff.0" count="18" tclass="0x068000"/>
              <c2c bw="44712" count="5"/>
            </gpu>
          </pci>
        </pci>
      </pci>
    </cpu>
    <cpu host_hash="0x4b9db160b10a9775" numaid="1" affinity="ffff,ffffffff,ffffff00,00000000,00000000" arch="arm64">
      <pci busid="0018:01:00.0" class="0x060400" vendor="0x15b3" device="0x197c" subsystem_vendor="0x0000" subsystem_device="0x0000" link_speed="16.0 GT/s PCIe" link_width="1">
        <pci busid="0018:03:00.0" class="0x080100" vendor="0x15b3" device="0x2100" subsystem_vendor="0x15b3" subsystem_device="0x0208" link_speed="64.0 GT/s PCIe" link_width="16">
          <nic>
            <net name="mlx5_3_dma" dev="3" latency="0" speed="800000" port="1" guid="0x88267b000350bcf0" maxconn="131072" gdr="1" net="1" gin="1"/>
          </nic>
        </pci>
        <pci busid="0018:04:00.0" class="0x060400" vendor="0x15b3" device="0x197c" subsystem_vendor="0x0000" subsystem_device="0x0000" link_speed="64.0 GT/s PCIe" link_width="16">
          <pci busid="0018:06:00.0" class="0x030200" vendor="0x10de" device="0x31c2" subsystem_vendor="0x10de" subsystem_device="0x21f1" link_speed="64.0 GT/s PCIe" link_width="16">
            <gpu dev="2" sm="103" rank="2" gdr="1">
              <nvlink target="fffffff:ff:ff.0" count="18" tclass="0x068000"/>
              <c2c bw="44712" count="5"/>
            </gpu>
          </pci>
        </pci>
      </pci>
      <pci busid="0019:01:00.0" class="0x060400" vendor="0x15b3" device="0x197c" subsystem_vendor="0x0000" subsystem_device="0x0000" link_speed="16.0 GT/s PCIe" link_width="1">
        <pci busid="0019:03:00.0" class="0x080100" vendor="0x15b3" device="0x2100" subsystem_vendor="0x15b3" subsystem_device="0x0208" link_speed="64.0 GT/s PCIe" link_width="16">
          <nic>
            <net name="mlx5_2_dma" dev="2" latency="0" speed="800000" port="1" guid="0x68267b000350bcf0" maxconn="131072" gdr="1" net="1" gin="1"/>
          </nic>
        </pci>
        <pci busid="0019:04:00.0" class="0x060400" vendor="0x15b3" device="0x197c" subsystem_vendor="0x0000" subsystem_device="0x0000" link_speed="64.0 GT/s PCIe" link_width="16">
          <pci busid="0019:06:00.0" class="0x030200" vendor="0x10de" device="0x31c2" subsystem_vendor="0x10de" subsystem_device="0x21f1" link_speed="64.0 GT/s PCIe" link_width="16">
            <gpu dev="3" sm="103" rank="3" gdr="1">
              <nvlink target="fffffff:ff:ff.0" count="18" tclass="0x068000"/>
              <c2c bw="44712" count="5"/>
            </gpu>
          </pci>
        </pci>
      </pci>
    </cpu>
  </system>
