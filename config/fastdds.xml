<?xml version="1.0" encoding="UTF-8"?>
<!-- The nodes load this unless the environment names another profile or sets FASTDDS_BUILTIN_TRANSPORTS. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <!-- The stock segment holds 0.5 MB, and a 720p frame is 2.8 MB: most frames would arrive in part, and be lost.
         In the stock one, what a hung subscriber holds also starves the others. -->
    <transport_descriptor>
      <transport_id>shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>8388608</segment_size>
    </transport_descriptor>
    <!-- For other hosts. Linux caps the buffers at net.core.wmem_max and net.core.rmem_max. -->
    <transport_descriptor>
      <transport_id>network</transport_id>
      <type>UDPv4</type>
      <sendBufferSize>4194304</sendBufferSize>
      <receiveBufferSize>4194304</receiveBufferSize>
    </transport_descriptor>
  </transport_descriptors>
  <!-- A reply is dropped if the caller has not been discovered by this time. The stock 0.1 s fails on a busy machine. -->
  <publisher profile_name="service">
    <qos>
      <reliability>
        <max_blocking_time>
          <sec>10</sec>
        </max_blocking_time>
      </reliability>
    </qos>
  </publisher>
  <participant profile_name="capsule_pose" is_default_profile="true">
    <rtps>
      <!-- Nodes that start together can miss the stock half second of announcements, and then wait 3 s for the next. -->
      <builtin>
        <discovery_config>
          <initialAnnouncements>
            <count>30</count>
          </initialAnnouncements>
        </discovery_config>
      </builtin>
      <userTransports>
        <transport_id>shared_memory</transport_id>
        <transport_id>network</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
