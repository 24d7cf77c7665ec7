//! What a thread learns of a partitioned operation without the engine's lock, on a rank that is its own peer.

use crate::{
    Rank, Result,
    collective::Call,
    comm::{Comm, Job},
    datatype::{Datatype, Operator, Primitive, Reducer, Sink, Source},
    engine::Engine,
    fabric::{Access, Backend, Capabilities, Events, Fabric, LocalKey, Message, Op, Posted, Regions, RemoteKey},
    group::{Context, Group},
    partitioned::{Next, Receive, Send},
    progress::Event,
    sync::{Data, spawn},
};
use std::{collections::VecDeque, ptr, rc::Rc, sync::Arc};

/// Carries out each operation as it is posted.
#[derive(Default)]
struct Loopback(VecDeque<Vec<u8>>, Vec<u8>);

impl Backend for Loopback {
    unsafe fn post(&mut self, _: Rank, op: &Op<'_>, _: u64) -> Result<Posted> {
        let place = |address: u64| ptr::with_exposed_provenance_mut::<u8>(address as usize);
        // SAFETY: by this function's contract.
        unsafe {
            match *op {
                Op::Send { head, body } => self.0.push_back([head, body].concat()),
                Op::Write { from, to } => from.ptr.copy_to(place(to.address()), from.len),
                Op::Signal { at, value } => place(at.address()).cast::<u64>().write(value),
                _ => unreachable!("no model posts {op:?}"),
            }
        }
        Ok(Posted::Done)
    }

    fn receive(&mut self, _: &Regions, _: &mut Events) -> Option<Message> {
        self.1 = self.0.pop_front()?;
        Some(Message { from: Rank(0), bytes: self.1.as_slice() })
    }

    unsafe fn register(&mut self, _: *mut u8, _: usize, _: Access) -> Result<(LocalKey, RemoteKey)> {
        Ok((LocalKey::NONE, RemoteKey::NONE))
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn start(&mut self, _: u128) -> Result<()> {
        Ok(())
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { nic_atomics: false, ..Capabilities::offloaded(4096) }
    }

    fn is_busy(&self) -> bool {
        false
    }

    fn deregister(&mut self, _: LocalKey) {}

    fn push(&mut self, _: &mut Events) {}

    fn poll(&mut self, _: &Regions, _: &mut Events) {}

    fn awaited(&self, _: &mut dyn FnMut(Rank)) {}

    fn wake_peer(&mut self, _: Rank) {}

    fn disconnect(&mut self, _: Rank) {}
}

pub fn engine() -> Arc<Engine> {
    Arc::new(Engine::new(
        Fabric::new(Rank(0), [0].into(), None, Some(Box::<Loopback>::default())),
        Arc::<Event>::default(),
        Arc::default(),
    ))
}

fn world() -> Comm {
    Comm::new(crate::protocols::simulated_job(engine()), Context::WORLD, Group::world(1), None)
}

/// One thread fills and marks a partition. Another that finds it arrived must see what was filled in.
fn hand_over(mark: impl Fn(), has_arrived: impl Fn() -> bool + 'static) {
    let (data, shown) = (Rc::new(Data::default()), Rc::new(has_arrived));
    let (filled, has_arrived) = (data.clone(), shown.clone());
    let reader = spawn(move || assert!(!has_arrived() || filled.get() == 1));
    data.add_one();
    mark();
    reader.join().unwrap();
    assert!(shown());
}

pub fn an_arrived_partition_follows_its_data() {
    let world = world();
    // SAFETY: there are no bytes, and no other thread yet.
    let (send, receive) = unsafe {
        let send = Send::new(&world, Some(0), 0, Source::empty(), 2).unwrap();
        let receive = Receive::new(&world, Some(0), 0, Sink::empty(), 2).unwrap();
        send.start().and(receive.start()).unwrap();
        (send, receive)
    };
    world.engine().progress();
    let mark = || {
        send.ready(0).unwrap();
        world.engine().progress();
    };
    hand_over(mark, move || receive.arrived(0).unwrap());
}

pub fn each_partition_is_handed_out_once_and_after_its_data() {
    let world = world();
    // SAFETY: there are no bytes, and no other thread yet.
    let (send, receive) = unsafe {
        let send = Send::new(&world, Some(0), 0, Source::empty(), 3).unwrap();
        let receive = Receive::new(&world, Some(0), 0, Sink::empty(), 3).unwrap();
        send.start().and(receive.start()).unwrap();
        (send, receive)
    };
    world.engine().progress();
    let shared = Rc::new((receive, Data::default()));
    let take = |(receive, data): &(Receive, Data)| match receive.next(false).unwrap() {
        Next::Partition(partition) => Some(partition).inspect(|_| assert_eq!(data.get(), 1)),
        _ => None,
    };
    let theirs = shared.clone();
    let other = spawn(move || take(&theirs));
    shared.1.add_one();
    send.ready_range(0..3).unwrap();
    let mut taken = vec![take(&shared), take(&shared), other.join().unwrap()];
    taken.extend([(); 4].map(|()| take(&shared)));
    taken.retain(Option::is_some);
    taken.sort_unstable();
    assert_eq!(taken, [0, 1, 2].map(Some));
}

pub fn a_finished_partition_of_a_collective_follows_its_data() {
    let world = world();
    let sum = Reducer::new(&Operator::Sum.into(), Datatype::of(Primitive::U8)).unwrap();
    // SAFETY: there are no bytes, and each partition is marked at most once.
    unsafe {
        let plan = Rc::new(
            world
                .collectives()
                .plan_partitioned(2, move |_| Call::allreduce(None, Sink::empty(), sum.clone()))
                .unwrap(),
        );
        let (_round, shared) = (plan.start().unwrap(), plan.clone());
        hand_over(|| plan.ready(0).unwrap(), move || shared.test_arrived(0).unwrap());
    }
}
