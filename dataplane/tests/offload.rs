//! Finished frames are compared with those that an independent packet builder makes.

use dataplane::frame::DropReason;
use dataplane::frame::offload::{Finisher, LargeSend, Offloads, VirtioHeader};
use etherparse::{IpHeaders, IpNumber, Ipv4Header, PacketBuilder, PacketBuilderStep, VlanId};

const SIZE: usize = 1000;

#[derive(Clone, Copy, Debug)]
struct Shape {
    v6: bool,
    tcp: bool,
    tagged: bool,
    vxlan: bool,
}

fn shapes() -> impl Iterator<Item = Shape> + Clone {
    (0..16).map(|bits| Shape {
        v6: bits & 1 > 0,
        tcp: bits & 2 > 0,
        tagged: bits & 4 > 0,
        vxlan: bits & 8 > 0,
    })
}

fn ip(v6: bool, tagged: bool, index: usize) -> PacketBuilderStep<IpHeaders> {
    let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let mut v4 = Ipv4Header::new(0, 64, IpNumber::UDP, [192, 0, 2, 1], [192, 0, 2, 2]).unwrap();
    v4.identification = 0xfffe_u16.wrapping_add(index as u16);
    let v4 = IpHeaders::Ipv4(v4, Default::default());
    let vlan = VlanId::try_new(7).unwrap();
    match (v6, tagged) {
        (false, false) => ethernet.ip(v4),
        (false, true) => ethernet.single_vlan(vlan).ip(v4),
        (true, false) => ethernet.ipv6([1; 16], [2; 16], 64),
        (true, true) => ethernet.single_vlan(vlan).ipv6([1; 16], [2; 16], 64),
    }
}

/// Segment `index` as it should be on a wire.
fn build(shape: Shape, index: usize, is_last: bool, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    let step = ip(shape.v6, shape.tagged, index);
    if shape.tcp {
        let tcp = step.tcp(1, 2, (u32::MAX - 1500).wrapping_add((index * SIZE) as u32), 99).ack(5);
        let tcp = if index == 0 { tcp.cwr() } else { tcp };
        let tcp = if is_last { tcp.fin().psh() } else { tcp };
        tcp.write(&mut frame, payload).unwrap();
    } else {
        step.udp(1, 2).write(&mut frame, payload).unwrap();
    }
    if shape.vxlan {
        let inner = [&[8, 0, 0, 0, 0, 0, 9, 0], &std::mem::take(&mut frame)[..]].concat();
        ip(!shape.v6, false, index).udp(3, 4789).write(&mut frame, &inner).unwrap();
    }
    frame
}

/// One large packet as Linux hands it over, with rubbish for a checksum.
fn unfinished(shape: Shape, payload: &[u8]) -> (Vec<u8>, Offloads) {
    let mut packet = build(shape, 0, true, payload);
    let (header, offset) = if shape.tcp { (20, 16) } else { (8, 6) };
    let start = packet.len() - payload.len() - header;
    packet[start + offset] ^= 0x55;
    (packet, Offloads { checksum: Some((start, offset)), segment_size: Some(SIZE) })
}

fn finish(packet: &[u8], offloads: Offloads) -> Result<Vec<Vec<u8>>, DropReason> {
    let finisher = Finisher::new(packet, offloads)?;
    let frame = |index| {
        let mut frame = vec![0; finisher.frame_len(packet, index)];
        let allocations = allocation_counter::measure(|| finisher.write(packet, index, &mut frame));
        assert_eq!(allocations.count_total, 0);
        frame
    };
    Ok((0..finisher.frames(packet)).map(frame).collect())
}

#[test]
fn large_sends_are_cut_into_the_frames_a_nic_would_send() {
    let mut rng = fastrand::Rng::with_seed(1);
    for shape in shapes() {
        for len in [1, SIZE, SIZE + 1, 3 * SIZE, 60_001] {
            let payload: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
            let (packet, offloads) = unfinished(shape, &payload);
            let last = (len - 1) / SIZE;
            let chunks = payload.chunks(SIZE).enumerate();
            let expected: Vec<_> =
                chunks.map(|(index, chunk)| build(shape, index, index == last, chunk)).collect();
            assert!(finish(&packet, offloads).unwrap() == expected, "{shape:?}, {len} bytes");
        }
    }
}

#[test]
fn a_partial_checksum_is_completed() {
    let expected = build(shapes().next().unwrap(), 0, true, b"hello");
    let mut packet = expected.clone();
    let pseudo_header = [&packet[26..34], &[0, 17, 0, 13]].concat();
    packet[40..42].copy_from_slice(&internet_checksum::checksum(&pseudo_header).map(|byte| !byte));
    let offloads = Offloads { checksum: Some((34, 6)), segment_size: None };
    assert_eq!(finish(&packet, offloads), Ok(vec![expected]));
}

#[test]
fn sctp_gets_a_crc32c() {
    // RFC 3720, B.4: the CRC of 32 zero bytes.
    let frames =
        finish(&[0; 66], Offloads { checksum: Some((34, 8)), segment_size: None }).unwrap();
    assert_eq!(frames[0][42..46], [0xaa, 0x36, 0x91, 0x8a]);
}

#[test]
fn damaged_headers_and_offsets_are_refused_or_finished_but_never_panic() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut outcomes = [0; 2];
    for shape in shapes().cycle().take(100_000) {
        let (mut packet, mut offloads) = unfinished(shape, &[0x45; 40]);
        for _ in 0..rng.usize(..4) {
            let at = rng.usize(..packet.len());
            packet[at] = [rng.u8(..), 0, 0x60, 0x4f][rng.usize(..4)];
        }
        match rng.u8(..6) {
            0 => packet.truncate(rng.usize(..packet.len())),
            1 => offloads.checksum = Some((rng.usize(..200), rng.usize(..20))),
            2 => offloads.checksum = None,
            _ => {}
        }
        offloads.segment_size = (rng.u8(..4) > 0).then(|| rng.usize(..50));
        outcomes[usize::from(finish(&packet, offloads).is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 5000), "{outcomes:?}");
}

const PLAIN_TCP: Shape = Shape { v6: false, tcp: true, tagged: false, vxlan: false };
const IPV6_TCP: Shape = Shape { v6: true, ..PLAIN_TCP };

/// `change` keeps a frame's checksum right. It is made to the large packet and to each frame.
fn assert_cut_alike(shape: Shape, change: impl Fn(Vec<u8>) -> Vec<u8>) {
    let payload = [7; 2 * SIZE];
    let packet = change(unfinished(shape, &payload).0);
    let checksum = Some((packet.len() - payload.len() - 20, 16));
    let expected = [0, 1].map(|index| change(build(shape, index, index == 1, &payload[..SIZE])));
    assert_eq!(finish(&packet, Offloads { checksum, segment_size: Some(SIZE) }).unwrap(), expected);
}

fn with_ipv4_header(mut frame: Vec<u8>, header_len: usize) -> Vec<u8> {
    let len = (frame.len() as u16 - 14).to_be_bytes();
    (frame[14], frame[16], frame[17], frame[24], frame[25]) =
        (0x40 | (header_len / 4) as u8, len[0], len[1], 0, 0);
    let checksum = internet_checksum::checksum(&frame[14..][..header_len]);
    frame[24..26].copy_from_slice(&checksum);
    frame
}

#[test]
fn the_checksum_of_a_source_routed_packet_covers_its_last_hop() {
    let (last, next) = ([2; 16], [9; 16]);
    // The kind of routing header, the hops left, the addresses, and the packet's destination.
    for (kind, hops_left, route, to) in
        [(4, 0, [last, last], last), (4, 1, [last, next], next), (0, 2, [[8; 16], last], next)]
    {
        assert_cut_alike(IPV6_TCP, |mut frame| {
            let header = [&[6, 4, kind, hops_left, 1, 0, 0, 0], route.as_flattened()].concat();
            frame.splice(38..54, [&to[..], &header].concat());
            let len = (frame.len() as u16 - 54).to_be_bytes();
            frame.splice(18..21, [len[0], len[1], 43]);
            frame
        });
    }
    assert_cut_alike(PLAIN_TCP, |mut frame| {
        frame.splice(30..34, [198, 51, 100, 1, 1, 131, 7, 4, 192, 0, 2, 2]);
        with_ipv4_header(frame, 28)
    });
}

#[test]
fn gre_with_a_checksum_is_cut() {
    assert_cut_alike(PLAIN_TCP, |frame| {
        let mut gre = [&[0x80, 0, 8, 0, 0, 0, 0, 0], &frame[14..]].concat();
        let checksum = internet_checksum::checksum(&gre);
        gre[4..6].copy_from_slice(&checksum);
        let mut outer = [&frame[..34], &gre].concat();
        outer[23] = 47;
        with_ipv4_header(outer, 20)
    });
}

#[test]
fn packets_over_64_kib_are_cut_with_and_without_a_jumbo_header() {
    let payload: Vec<u8> = (0..196 * SIZE).map(|at| (at % 251) as u8).collect();
    for (shape, has_jumbo_header) in [(PLAIN_TCP, false), (IPV6_TCP, false), (IPV6_TCP, true)] {
        let mut packet = [&build(shape, 0, true, &[]), &payload[..]].concat();
        packet[if shape.v6 { 18..20 } else { 16..18 }].fill(0);
        if has_jumbo_header {
            packet[20] = 0;
            let len = (packet.len() as u32 - 46).to_be_bytes();
            packet.splice(54..54, [[6, 0, 0xc2, 4], len].concat());
        }
        let checksum = Some((packet.len() - payload.len() - 20, 16));
        let chunks = payload.chunks(SIZE).enumerate();
        let expected: Vec<_> =
            chunks.map(|(index, chunk)| build(shape, index, index == 195, chunk)).collect();
        let frames = finish(&packet, Offloads { checksum, segment_size: Some(SIZE) }).unwrap();
        assert!(frames == expected, "{shape:?}, {has_jumbo_header}");
    }
}

/// The header that Linux would write for a packet of this shape.
fn virtio_header(shape: Shape, Offloads { checksum, segment_size }: Offloads) -> VirtioHeader {
    let (kind, (start, offset)) = (
        if !shape.tcp {
            5
        } else if shape.v6 {
            4
        } else {
            1
        },
        checksum.unwrap(),
    );
    let fields =
        [0, segment_size.unwrap(), start, offset].map(|field| (field as u16).to_ne_bytes());
    VirtioHeader([&[1, kind][..], fields.as_flattened()].concat().try_into().unwrap())
}

#[test]
fn a_virtio_header_must_name_the_protocol_that_its_packet_has() {
    for (shape, other) in shapes().flat_map(|shape| shapes().map(move |other| (shape, other))) {
        let (packet, offloads) = unfinished(shape, &[7; 3 * SIZE]);
        let is_true = other.tcp == shape.tcp && (other.v6 == shape.v6 || !shape.tcp);
        let verdict = virtio_header(other, offloads).finisher(&packet, 0).err();
        assert_eq!(verdict, (!is_true).then_some(DropReason::Malformed), "{shape:?} as {other:?}");
        let mut misplaced = virtio_header(shape, offloads);
        misplaced.0[8] ^= 2;
        assert_eq!(misplaced.finisher(&packet, 0).err(), Some(DropReason::Malformed));
    }
}

#[test]
fn only_plain_tcp_is_carried_whole_and_it_is_cut_into_the_same_frames_later() {
    for (shape, has_cwr, size) in
        shapes().flat_map(|shape| [(shape, false, SIZE), (shape, true, SIZE), (shape, false, 100)])
    {
        let (mut packet, offloads) = unfinished(shape, &[7; 3 * SIZE + 1]);
        packet[offloads.checksum.unwrap().0 + 13] &= if has_cwr { 0xff } else { 0x7f };
        let finisher =
            Finisher::new(&packet, Offloads { segment_size: Some(size), ..offloads }).unwrap();
        let cut = |finisher: Finisher, packet: &[u8]| {
            let write = |index| {
                let mut frame = vec![0; finisher.frame_len(packet, index)];
                finisher.write(packet, index, &mut frame);
                frame
            };
            (0..finisher.frames(packet)).map(write).collect::<Vec<_>>()
        };
        let (at_input, whole) =
            (cut(finisher, &packet), LargeSend::prepare(&mut packet, &finisher));
        assert_eq!(
            whole.is_some(),
            shape.tcp && !shape.vxlan && !has_cwr && size == SIZE,
            "{shape:?}"
        );
        if let Some(large) = whole.map(|size| LargeSend::of(&packet, size).unwrap()) {
            assert_eq!(large.longest_frame(), at_input[0].len());
            assert_eq!(
                cut(VirtioHeader::of(large).finisher(&packet, 0).unwrap(), &packet),
                at_input
            );
        }
    }
}
