//! A server and a client in one process, and clients that break the rules.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};

use crate::channel::{self, Channel, End};
use crate::connection::{Connection, new_event};
use crate::message::{ETHERNET, Message, RingPlace, VERSION};
use crate::region::Region;
use crate::ring::{Descriptor, OwnBuffers};
use crate::{Endpoint, Pushed, Rings, RxRing, Settings, TxRing};

const REGION: u32 = 1 << 16;

fn settings(arguments: &str) -> Settings {
    let socket = format!("/memif-{}-{:?}", std::process::id(), std::thread::current().id());
    let pairs = arguments.split(',').filter_map(|pair| pair.split_once('='));
    Settings::parse(pairs.chain([("socket", &*socket)])).unwrap()
}

fn change(endpoint: &Endpoint) -> Option<Rings> {
    let start = Instant::now();
    loop {
        assert!(start.elapsed() < Duration::from_secs(60), "nothing changed");
        match endpoint.take_change() {
            Some(change) => {
                endpoint.welcome();
                return change;
            }
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

fn send(ring: &mut TxRing, frame: &[u8]) -> Pushed {
    ring.prepare(1);
    let pushed = ring.push(frame, frame.len());
    ring.flush();
    pushed
}

fn take(ring: &mut RxRing) -> Vec<Option<Vec<u8>>> {
    let read = |ring: &RxRing, index| {
        let mut frame = vec![0; ring.frame_len(index)?];
        ring.copy(index, &mut frame);
        Some(frame)
    };
    let frames: Vec<_> = (0..ring.peek(32)).map(|index| read(ring, index)).collect();
    ring.release(frames.len());
    frames
}

#[test]
fn frames_of_any_length_cross_both_ways_through_many_wraps() {
    let ends =
        ["role=server", "rsize=4,bsize=100"].map(|it| Endpoint::open(settings(it), || {}).unwrap());
    let mut rings = ends.each_ref().map(|end| change(end).unwrap());
    for from in [0, 1] {
        // The counters have 16 bits, and these frames take about 90,000 slots.
        for round in 0..10_000_usize {
            let frames = [round % 701, round % 811]
                .map(|len| (0..len).map(|at| (at + round) as u8).collect::<Vec<_>>());
            frames
                .iter()
                .for_each(|frame| assert_eq!(send(&mut rings[from].transmit, frame), Pushed::Yes));
            assert_eq!(take(&mut rings[1 - from].receive[0]), frames.map(Some));
        }
        assert_eq!(send(&mut rings[from].transmit, &[0; 1601]), Pushed::TooLong);
        assert_eq!(
            [[0; 900]; 2].map(|frame| send(&mut rings[from].transmit, &frame)),
            [Pushed::Yes, Pushed::Full]
        );
    }
}

/// A client whose region has no seals.
struct Rogue {
    channel: Arc<Channel>,
    file: OwnedFd,
    rings: Rings,
}

impl Rogue {
    /// `alter` may change each message of the handshake, and its descriptor.
    fn connect(alter: impl Fn(&mut Message, &mut Option<OwnedFd>)) -> Result<Self, End> {
        let socket = channel::socket(rustix::net::SocketFlags::empty()).unwrap();
        rustix::net::connect(&socket, &settings("").address().unwrap()).unwrap();
        let (channel, file) =
            (Arc::new(Channel::new(socket).unwrap()), memfd_create("rogue", MemfdFlags::CLOEXEC)?);
        ftruncate(&file, REGION.into())?;
        let connection =
            Connection::new(&channel, vec![Region::map(file.as_fd(), REGION as usize, &channel)?])?;
        let [out, back] = [0, 1024].map(|offset| RingPlace {
            is_to_server: offset == 0,
            index: 0,
            region: 0,
            offset,
            log2_slots: 3,
        });
        let buffers = OwnBuffers { first: 4096, stride: 2048, len: 2048 };
        let mut rings =
            Rings::new(&connection, vec![(back, new_event()?)], out, Some(buffers), true)?;
        channel.receive()?;
        for (mut message, mut descriptor) in [
            (Message::Init { version: VERSION, id: 0, mode: ETHERNET, secret: [0; _] }, None),
            (Message::AddRegion { index: 0, size: REGION.into() }, file.try_clone().ok()),
            (Message::AddRing(out), new_event().ok()),
            (Message::AddRing(back), new_event().ok()),
            (Message::Connect, None),
        ] {
            alter(&mut message, &mut descriptor);
            channel.send(&message, descriptor.as_ref().map(AsFd::as_fd))?;
            channel.receive()?;
        }
        rings.offer_room();
        Ok(Self { channel, file, rings })
    }
}

#[track_caller]
fn assert_told(end: Option<End>, words: &str) {
    assert!(matches!(&end, Some(End::Disconnected(reason)) if reason.contains(words)), "{end:?}");
}

#[test]
fn a_handshake_that_lies_is_refused_with_the_reason() {
    let _server = Endpoint::open(settings("role=server"), || {}).unwrap();
    let ring = |alter: fn(&mut RingPlace)| {
        Rogue::connect(|message, _| {
            if let Message::AddRing(place) = message {
                alter(place)
            }
        })
        .err()
    };
    assert_told(ring(|place| place.offset += REGION - 1024), "not within its region");
    assert_told(ring(|place| place.offset += 1), "not within its region");
    assert_told(ring(|place| place.region = 1), "not within its region");
    assert_told(ring(|place| place.log2_slots = 200), "not within its region");
    assert_told(ring(|place| place.offset += 64), "wrong cookie");
    assert_told(ring(|place| place.is_to_server = true), "Invalid ring index");
    let huge = |message: &mut _, _: &mut _| {
        if let Message::AddRegion { size, .. } = message {
            *size = u64::MAX
        }
    };
    assert_told(Rogue::connect(huge).err(), "more than 64 GiB");
    assert_told(
        Rogue::connect(|_, descriptor| *descriptor = None).err(),
        "Missing file descriptor",
    );
    let pipe = || Some(std::io::pipe().unwrap().1.into());
    let with_pipe = |is_changed: fn(&Message) -> bool| {
        Rogue::connect(|message, descriptor| {
            if is_changed(message) {
                *descriptor = pipe()
            }
        })
        .err()
    };
    assert_told(with_pipe(|it| matches!(it, Message::AddRegion { .. })), "not shared memory");
    assert_told(with_pipe(|it| matches!(it, Message::AddRing(_))), "not an eventfd");
    assert!(Rogue::connect(|_, _| {}).is_ok());
}

#[test]
fn a_descriptor_outside_the_regions_loses_only_its_own_frame() {
    let server = Endpoint::open(settings("role=server"), || {}).unwrap();
    let mut rogue = Rogue::connect(|_, _| {}).unwrap();
    let (mut ours, theirs) = (change(&server).unwrap(), &mut rogue.rings.transmit);
    (0..5).for_each(|number| _ = send(theirs, &[number; 60]));
    let honest = theirs.ring.read(0);
    theirs.ring.write(1, Descriptor { region: 1, ..honest });
    theirs.ring.write(2, Descriptor { offset: REGION - 59, ..honest });
    theirs.ring.write(3, Descriptor { offset: u32::MAX, length: u32::MAX, ..honest });
    assert_eq!(
        take(&mut ours.receive[0]),
        [Some(vec![0; 60]), None, None, None, Some(vec![4; 60])]
    );

    send(theirs, &[5; 60]);
    assert_eq!(ours.receive[0].peek(1), 1);
    theirs.ring.write(5, Descriptor { offset: u32::MAX, ..honest });
    let mut frame = [0; 60];
    ours.receive[0].copy(0, &mut frame);
    assert_eq!(frame, [5; 60], "a descriptor is read once");
}

#[test]
fn a_peer_that_breaks_its_rings_or_shrinks_its_region_is_told_and_can_come_back() {
    type Harm = fn(&Rogue);
    let harms: [(Harm, &str); 5] = [
        (|rogue| ftruncate(&rogue.file, 0).unwrap(), "has shrunk"),
        (|rogue| ftruncate(&rogue.file, 4096).unwrap(), "has shrunk"),
        (
            |rogue| rogue.rings.transmit.ring.counters()[0].store(9, Ordering::SeqCst),
            "more frames than slots",
        ),
        (
            |rogue| rogue.rings.receive[0].ring.counters()[0].store(9, Ordering::SeqCst),
            "more room than slots",
        ),
        (
            |rogue| {
                let ring = &rogue.rings.receive[0].ring;
                ring.write(0, Descriptor { offset: REGION - 10, ..ring.read(0) });
            },
            "not within its region",
        ),
    ];
    let server = Endpoint::open(settings("role=server"), || {}).unwrap();
    for (harm, words) in harms {
        let mut rogue = Rogue::connect(|_, _| {}).unwrap();
        let mut ours = change(&server).unwrap();
        send(&mut rogue.rings.transmit, &[1; 60]);
        harm(&rogue);
        take(&mut ours.receive[0]);
        send(&mut ours.transmit, &[2; 60]);
        assert_told(rogue.channel.receive().err(), words);
        assert!(change(&server).is_none());
        assert_eq!(send(&mut ours.transmit, &[2; 60]), Pushed::Full);
    }
}
