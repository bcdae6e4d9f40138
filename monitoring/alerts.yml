# For Prometheus's `rule_files`. The first rule expects a job named osmosis.
groups:
  - name: osmosis
    rules:
      - alert: OsmosisDown
        expr: up{job="osmosis"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: OsmosisThreadHung
        expr: osmosis_thread_alive == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.thread }} on {{ $labels.instance }} has stopped polling."}
      - alert: OsmosisLosingFrames
        expr: increase(osmosis_dropped_frames_total{reason=~"queue_full|slow_reader|flood_backlog|stalled|refused|unreachable|output_mtu|oversized"}[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Port {{ $labels.port }} drops frames as {{ $labels.reason }}. See `osmosis show drops`."}
      - alert: OsmosisMissingFrames
        expr: increase(osmosis_missed_frames_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Port {{ $labels.port }} loses frames before the switch sees them. Check that its sender obeys pauses."}
      - alert: OsmosisPortNotLossless
        expr: osmosis_port_lossless == 0 unless osmosis_port_lossless_expected < 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Port {{ $labels.port }} is set to pause its sender, and cannot. The switch's log says why."}
      - alert: OsmosisLinkDown
        expr: osmosis_port_up == 0 and osmosis_port_enabled == 1 unless osmosis_message_port
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Port {{ $labels.port }} has no link."}
      - alert: OsmosisLinkFlapping
        expr: increase(osmosis_port_link_changes_total[10m]) > 6 unless osmosis_message_port
        labels: {severity: warning}
        annotations: {summary: "The link of port {{ $labels.port }} keeps going down."}
      - alert: OsmosisPortStalled
        expr: osmosis_port_stalled == 1 and osmosis_port_up == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The reader on port {{ $labels.port }} has stopped."}
      - alert: OsmosisSenderHeld
        expr: max without (lane) (rate(osmosis_pause_seconds_total{direction="tx"}[5m])) > 0.5
        for: 10m
        labels: {severity: info}
        annotations: {summary: "Port {{ $labels.port }} holds its sender most of the time. `osmosis show` says for whom."}
      - alert: OsmosisLoop
        expr: osmosis_port_blocked == 1
        labels: {severity: critical}
        annotations: {summary: "Port {{ $labels.port }} is blocked because of a loop."}
      - alert: OsmosisBondDegraded
        expr: osmosis_bond_member_ready == 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Port {{ $labels.port }} of bond {{ $labels.bond }} cannot carry frames. `osmosis show bonds` says why."}
      - alert: OsmosisBpduGuard
        expr: osmosis_spanning_tree_guarded == 1
        labels: {severity: warning}
        annotations: {summary: "Port {{ $labels.port }} is shut, because a bridge was heard there."}
      - alert: OsmosisSpanningTreeUnstable
        expr: increase(osmosis_spanning_tree_changes_total[10m]) > 50
        labels: {severity: warning}
        annotations: {summary: "The spanning tree at {{ $labels.instance }} keeps changing."}
      - alert: OsmosisNeighbourDiffers
        expr: osmosis_lldp_mismatch == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The neighbour on port {{ $labels.port }} has another MTU or other PFC priorities."}
      - alert: OsmosisGroupTableFull
        expr: osmosis_multicast_table_full == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} floods the multicast groups that it has no room for."}
      - alert: OsmosisAddressTableFull
        expr: osmosis_learnt_addresses / osmosis_address_capacity > 0.95
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} will flood frames for new addresses. Raise `bridge.addresses`."}
      - alert: OsmosisNodeLost
        expr: osmosis_fabric_node_up == 0 or osmosis_link_up == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot reach {{ if $labels.link }}the switch on {{ $labels.link }}{{ else }}node {{ $labels.node }}{{ end }}."}
