<?xml version="1.0" encoding="utf-8"?>
<ComputeSanitizerOutput>
  <record>
    <kind>Leak</kind>
    <what>
      <text>Leaked 64 bytes</text>
      <address>0x205dff920</address>
      <size>64</size>
      <type>deviceheap</type>
    </what>
  </record>
  <record>
    <kind>Leak</kind>
    <what>
      <text>Leaked 64 bytes</text>
      <address>0x205dff9c0</address>
      <size>64</size>
      <type>deviceheap</type>
    </what>
  </record>
</ComputeSanitizerOutput>
