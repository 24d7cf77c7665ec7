//! Safe Rust stays sound on every way out of a call.

use crate::support::{in_world, job};
use std::time::Duration;
use tokio::time::timeout;

/// The sender waits until the receiver has timed out once, and later timeouts race with the messages.
#[test]
fn a_timeout_loses_neither_a_message_nor_a_round() {
    const COUNT: u32 = 6;
    let len = |index: u32| [1, 100_000][index as usize % 2];
    job(2).on_every_transport(|| {
        in_world(|world| {
            if world.rank() == 0 {
                let mut send = world.partitioned_send::<u32>(1, 1, 1, 0).unwrap();
                for index in 0..2 * COUNT {
                    world.receive::<u8>(&mut [], 1, 1).unwrap();
                    if index < COUNT {
                        world.send(&vec![index; len(index)], 1, 0).unwrap();
                    } else {
                        let mut partition = send.start().unwrap().remove(0);
                        partition[0] = index;
                        partition.ready();
                        send.wait().unwrap();
                    }
                }
                return;
            }
            let (mut receive, brief) =
                (world.partitioned_receive::<u32>(1, 1, 0, 0).unwrap(), Duration::from_millis(1));
            let mut attempt = async |index| match index {
                ..COUNT => {
                    let request = world.start_receive(vec![0u32; 100_000], 0, 0).unwrap();
                    let (data, status) = timeout(brief, request).await.ok()?.unwrap();
                    Some(data[..status.count::<u32>().unwrap()].to_vec())
                }
                _ => Some(timeout(brief, receive.start().unwrap()).await.ok()?.unwrap().to_vec()),
            };
            tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
                for index in 0..2 * COUNT {
                    let mut data = attempt(index).await;
                    assert_eq!(data, None);
                    world.send::<u8>(&[], 0, 1).unwrap();
                    while data.is_none() {
                        data = attempt(index).await;
                    }
                    assert!(data == Some(vec![index; if index < COUNT { len(index) } else { 1 }]));
                }
            });
        })
    });
}

#[test]
fn a_receive_that_is_dropped_after_its_end_leaves_its_message() {
    job(2).on_every_transport(|| {
        in_world(|world| {
            let (other, lens) = (1 - world.rank(), [1, 5000, 300_000]);
            let sends = lens.map(|len| world.start_send(vec![len; len], other, 0).unwrap());
            for _ in 0..2 {
                let requests = lens.map(|len| world.start_receive(vec![0usize; len], other, 0).unwrap());
                while !requests.iter().all(|request| request.test()) {}
            }
            lens.into_iter().for_each(|len| assert!(world.receive_vec::<usize>(other, 0).unwrap().0 == vec![len; len]));
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        })
    });
}

#[test]
fn a_partitioned_transfer_between_different_types_fails_on_both_sides() {
    job(2).on_every_transport(|| {
        in_world(|world| {
            let outcomes = if world.rank() == 0 {
                [0, 1].map(|tag| {
                    let mut send = world.partitioned_send::<f64>(2, 2, 1, tag)?;
                    send.start()?.into_iter().for_each(partita::Partition::ready);
                    send.wait()
                })
            } else {
                let mut integers = world.partitioned_receive::<u64>(2, 2, 0, 0).unwrap();
                let mut pairs = world.partitioned_receive::<[f64; 2]>(1, 2, 0, 1).unwrap();
                [integers.start().and_then(|it| it.wait()).map(drop), pairs.start().and_then(|it| it.wait()).map(drop)]
            };
            let [Err(error), Ok(())] = outcomes else { panic!("{outcomes:?}") };
            assert_eq!(error.kind(), partita::ErrorKind::Mismatch);
            assert!(["`f64`", "`u64`"].iter().all(|name| error.to_string().contains(name)), "{error}");
        })
    });
}

#[test]
fn joining_and_leaving_the_job_leave_the_environment_as_it_was() {
    job(2).on_every_transport(|| {
        let variables = || std::env::vars_os().collect::<Vec<_>>();
        let before = variables();
        in_world(|world| {
            world.barrier().unwrap();
            assert_eq!(variables(), before);
        });
        assert_eq!(variables(), before);
    });
}
