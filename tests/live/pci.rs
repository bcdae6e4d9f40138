//! DPDK's real PCI drivers, through vfio-pci, in an emulated machine.

use testbed::{Exclusive, Guest, Namespace};

use crate::OSMOSIS;
use crate::interfaces::ping;

#[test]
fn two_nics_forward_a_ping_with_and_without_hugepages() {
    if !Guest::is_possible() {
        return;
    }
    let (_turn, middle, nics) = (Exclusive::acquire(), Namespace::create(), Guest::NICS.join(" "));
    let script = format!(
        r#"osmosis run {nics}
        give_to_vfio {nics}
        for pages in 0 128; do
            echo $pages > /proc/sys/vm/nr_hugepages
            osmosis run --json --arbiter-core inline {nics} > /totals &
            read line; kill $!; wait $!
            echo "exit $? with $pages pages: $(cat /totals) done $pages"
        done"#
    );
    let Guest { console, .. } = &mut Guest::boot(&middle, OSMOSIS, &script);
    console.wait_for_output("dpdk-devbind.py --bind vfio-pci 0000:00:03.0");
    let hosts =
        [middle.give_to_host("tap0", "10.0.0.1/24"), middle.give_to_host("tap1", "10.0.0.2/24")];
    for (pages, memory) in [(0, "MB of ordinary memory"), (128, "MB of hugepages\r")] {
        console.wait_for_output(memory);
        ping(&hosts[0], "10.0.0.2");
        ping(&hosts[1], "-s 3000 10.0.0.1");
        console.type_line("stop");
        console.wait_for_output(&format!("done {pages}"));
        let output = console.stdout();
        let totals =
            output.split_once(&format!("exit 0 with {pages} pages")).expect("it exits with 0").1;
        assert!(
            totals.contains(r#""unaccounted_frames":0"#)
                && totals.contains(r#""buffers_in_use":0"#)
        );
    }
}
