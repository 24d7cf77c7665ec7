//! One structure at a time.

use crate::{
    board::Board,
    control::{self, Control},
    engine::lock::Lock,
    epoch::{Epoch, EpochCell},
    gate::Gate,
    partitioned::ready::{Marked, ReadySet},
    ring::{Frame, Reader, Writer, ring_size},
    share::{Share, Turn, Work},
    sync::{AtomicU64, Data, Mapping, Ordering, spawn},
    unmap_log::Log,
};
use loom::thread::yield_now;
use std::rc::Rc;

/// Runs `work` on `count` threads, the calling one among them.
fn on_threads<S: 'static, T: Send + 'static>(count: usize, shared: &Rc<S>, work: fn(&S, usize) -> T) -> Vec<T> {
    let start = |index| {
        let shared = shared.clone();
        spawn(move || work(&shared, index))
    };
    let others: Vec<_> = (1..count).map(start).collect();
    std::iter::once(work(shared, 0)).chain(others.into_iter().map(|thread| thread.join().unwrap())).collect()
}

pub fn the_engines_lock_admits_one_thread_at_a_time() {
    let lock = Rc::new(Lock::new(Data::default()));
    let entered = on_threads(3, &lock, |lock, index| {
        let guard = match index {
            0 => Some(lock.lock(yield_now)),
            1 => lock.try_lock(),
            _ => lock.lock_or_delegate(),
        };
        guard.map_or(0, |guard| {
            guard.add_one();
            1
        })
    });
    assert_eq!(lock.try_lock().expect("it is free, and nobody queues").get(), entered.iter().sum::<u64>());
}

pub fn a_delegated_pass_is_seen_by_this_holder_or_the_next() {
    let shared = Rc::new((Lock::new(()), Data::default()));
    let served = on_threads(2, &shared, |(lock, work), index| {
        if index == 0 {
            return lock.lock(yield_now).unlock() && work.get() == 1;
        }
        work.add_one();
        lock.lock_or_delegate().is_some()
    });
    assert!(served.contains(&true) || shared.0.lock(yield_now).unlock());
}

pub fn each_mark_is_drained_once_and_after_its_data() {
    let (set, mut drained) = ReadySet::new(66);
    set.reset(&mut drained);
    let shared = Rc::new((set, [(); 3].map(|()| Data::default())));
    // The first thread to mark in a word takes the path without a locked instruction for its next mark.
    let markers = [&[0, 1][..], &[2]].map(|partitions| {
        let shared = shared.clone();
        spawn(move || {
            for &partition in partitions {
                shared.1[partition].add_one();
                assert_eq!(shared.0.mark(0, 1 << partition), Marked::Some);
            }
        })
    });
    let mut taken = Vec::new();
    let mut drain = || {
        shared.0.drain(&mut drained, |run| {
            taken.extend(run.clone());
            run.for_each(|partition| assert_eq!(shared.1[partition].get(), 1));
            true
        });
    };
    drain();
    markers.into_iter().for_each(|thread| thread.join().unwrap());
    drain();
    taken.sort_unstable();
    assert_eq!(taken, [0, 1, 2]);
}

pub fn the_last_mark_publishes_every_word() {
    let (set, mut drained) = ReadySet::new(128);
    set.reset(&mut drained);
    let shared = Rc::new((set, std::cell::RefCell::new(drained), [Data::default(), Data::default()]));
    let last = on_threads(2, &shared, |(set, drained, data), word| {
        data[word].add_one();
        let is_last = set.mark(word, u64::MAX) == Marked::All;
        if is_last {
            let mut runs = Vec::new();
            set.drain(&mut drained.borrow_mut(), |run| {
                runs.push((run.start, run.end));
                true
            });
            assert_eq!((runs, data[1 - word].get()), (vec![(0, 128)], 1));
        }
        is_last
    });
    assert_ne!(last[0], last[1]);
}

/// The round ends, and the next begins, while the thread that made its last mark is still in that call.
pub fn a_mark_never_meets_the_next_round() {
    // The late thread owns the word in one case, and the thread that restarts owns it in the other.
    for late_owns in [false, true] {
        let (set, mut drained) = ReadySet::new(66);
        set.reset(&mut drained);
        if !late_owns {
            set.mark(0, 1);
        }
        let set = Rc::new(set);
        let other = set.clone();
        let late = spawn(move || {
            if late_owns {
                other.mark(0, 1);
            }
            assert_eq!(other.mark(0, 2), Marked::Some);
        });
        let mut seen = 0;
        while seen < 2 {
            yield_now();
            set.drain(&mut drained, |run| {
                seen += run.len();
                true
            });
        }
        set.reset(&mut drained);
        let again = if late_owns { [2, 1] } else { [1, 2] };
        assert_eq!(again.map(|mask| set.mark(0, mask)), [Marked::Some; 2]);
        late.join().unwrap();
        assert_eq!(set.unmarked(0..3).collect::<Vec<_>>(), [2]);
    }
}

pub fn a_ring_hands_its_memory_back_and_forth() {
    // The bulk area holds one long frame, so that the second must wait for the first to be released.
    const LENS: [usize; 3] = [200, 8, 240];
    let cells = (0..=LENS.len()).map(|cell| 256 + 128 * cell);
    let mut mapping = Mapping::new(ring_size(256), [0, 8].into_iter().chain(cells));
    // SAFETY: the mapping is a zeroed ring, and outlives both ends.
    let (mut writer, mut reader) = unsafe { (Writer::new(mapping.base(), 256), Reader::new(mapping.base(), 256)) };
    // SAFETY: as above. It only shows the reader that there are no migratory buffers.
    let unpaired = unsafe { Writer::new(mapping.base(), 256) };
    let shared = Rc::new([(); 2].map(|()| LENS.map(|_| Data::default())));
    let [sent, applied] = [0, 1];
    let other = shared.clone();
    let writer = spawn(move || {
        for (index, len) in LENS.into_iter().enumerate() {
            other[sent][index].add_one();
            // This kind changes the reader's memory.
            while !writer.send(2, &[], &vec![index as u8; len]) {
                yield_now();
            }
        }
        assert_eq!(other[applied][0].get(), 1, "the reader is done with the memory that was reused");
        if writer.is_applied() {
            assert_eq!(other[applied][2].get(), 1);
        }
    });
    for (index, len) in LENS.into_iter().enumerate() {
        while !reader.is_ready() {
            yield_now();
        }
        let Frame { bytes, .. } = reader.take(&unpaired).unwrap();
        assert_eq!(shared[sent][index].get(), 1);
        // SAFETY: the frame is not released yet.
        assert_eq!(unsafe { &*bytes }, vec![index as u8; len]);
        shared[applied][index].add_one();
        reader.release();
    }
    writer.join().unwrap();
}

pub fn a_migratory_buffer_has_one_owner_at_a_time() {
    const BULK: usize = 2048;
    let words = [0, 8, 256, 384, 512].into_iter().flat_map(|word| [word, ring_size(BULK) + word]);
    let mut mapping = Mapping::new(2 * ring_size(BULK), words);
    let rings = [0, 1].map(|side| mapping.base().wrapping_add(side * ring_size(BULK)));
    // It stands for the lower rank's one buffer, which carries every frame.
    on_threads(2, &Rc::new((rings, Data::default())), |(rings, buffer), side| {
        // SAFETY: the mapping is two zeroed rings, and outlives all ends.
        let (mut writer, mut reader) = unsafe { (Writer::new(rings[side], BULK), Reader::new(rings[1 - side], BULK)) };
        writer.pair_with(&reader, side == 0);
        for turn in 0..3 {
            if turn % 2 == side {
                buffer.add_one();
                assert!(writer.send(1, &[], &[turn as u8; 200]));
                continue;
            }
            while !reader.is_ready() {
                yield_now();
            }
            let Frame { bytes, units, .. } = reader.take(&writer).unwrap();
            // SAFETY: the frame is not released yet.
            assert_eq!((unsafe { &*bytes }, units.first()), (&[turn as u8; 200][..], 0));
            assert_eq!(buffer.get(), turn as u64 + 1);
            reader.release();
            writer.inherit(units);
        }
    });
}

pub fn each_piece_of_a_shared_write_is_copied_once() {
    const PIECE: u64 = 4096;
    let mut mapping = Mapping::new(Share::SIZE, (0..Share::SIZE).step_by(8));
    // SAFETY: the mapping outlives the model.
    let share = unsafe { Share::new(mapping.base()) };
    // The source, and the targets of two writes from it.
    let shared = Rc::new([(); 3].map(|()| [(); 2].map(|()| Data::default())));
    let copy = |memory: &[[Data; 2]; 3], write: u64, start: u64| {
        assert_eq!(memory[0][(start / PIECE) as usize].get(), write);
        memory[write as usize][(start / PIECE) as usize].add_one();
        true
    };
    let other = shared.clone();
    let target = spawn(move || {
        for succeeds in [false, true, true] {
            share.help(|work| succeeds && copy(&other, work.key, work.offset));
        }
    });
    for write in 1..=2 {
        shared[0].iter().for_each(Data::add_one);
        let mut turn = Turn::Copy(share.publish(Work { key: write, offset: 0, source: 0, len: 2 * PIECE }));
        loop {
            match turn {
                Turn::Copy(piece) => assert!(copy(&shared, write, piece.start)),
                Turn::Wait => yield_now(),
                Turn::Done => break,
            }
            turn = share.turn(2 * PIECE);
        }
        assert_eq!(shared[write as usize].each_ref().map(Data::get), [1, 1]);
    }
    target.join().unwrap();
}

pub fn each_announcement_is_read_once_and_after_its_ring() {
    let mut mapping = Mapping::new(Board::size(2), (0..Board::size(2)).step_by(8));
    // SAFETY: the mapping outlives the model.
    let board = unsafe { Board::new(mapping.base(), 2) };
    on_threads(3, &Rc::new((board, [(); 3].map(|()| Data::default()))), |(board, rings), index| {
        if index > 0 {
            rings[index].add_one();
            assert!(board.post(index as u64));
        } else {
            (0..2).map_while(|seen| board.read(seen)).for_each(|rank| assert_eq!(rings[rank as usize].get(), 1));
        }
    });
    assert!(matches!([0, 1, 2].map(|seen| board.read(seen)), [Some(1), Some(2), None] | [Some(2), Some(1), None]));
    assert!(!board.post(3));
}

/// The peer copies into a buffer again and again, while the owner shuts it out and then uses the buffer itself.
pub fn no_copy_outlasts_the_closing_of_a_gate() {
    let mut mapping = Mapping::new(Gate::SIZE, [0]);
    // SAFETY: the mapping outlives the model.
    let shared = Rc::new((unsafe { Gate::new(mapping.base()) }, Data::default()));
    let writes = on_threads(2, &shared, |(gate, buffer), index| {
        if index == 1 {
            return (0..2).filter_map(|_| gate.pass(|| buffer.add_one())).count() as u64;
        }
        while !gate.close() {
            yield_now();
        }
        buffer.add_one();
        1
    });
    assert_eq!(shared.1.get(), writes.iter().sum::<u64>());
    assert!(shared.0.is_closed() && shared.0.pass(|| ()).is_none());
}

fn with_control(model: impl FnOnce(&Rc<(Control, Data)>)) {
    let mut mapping = Mapping::new(control::SIZE, (0..control::SIZE).step_by(8));
    // SAFETY: the mapping outlives the model.
    model(&Rc::new((unsafe { Control::new(mapping.base()) }, Data::default())));
}

pub fn a_window_lock_keeps_writers_from_readers() {
    use control::Lock::{Exclusive, Shared};
    for locks in [[Exclusive, Exclusive], [Exclusive, Shared]] {
        with_control(|shared| {
            on_threads(2, &Rc::new((shared.clone(), locks)), |(shared, locks), index| {
                let ((control, data), lock) = (&**shared, locks[index]);
                let sequence_number = control.draw(lock);
                while !lock.admits(sequence_number, control.released()) {
                    yield_now();
                }
                if lock == Exclusive {
                    data.add_one()
                } else {
                    _ = data.get()
                }
                control.release(lock);
            });
            assert_eq!(shared.1.get(), locks.iter().filter(|&&lock| lock == Exclusive).count() as u64);
        });
    }
}

/// A writer waits for a reader that leaves, while another reader tries the gate.
pub fn a_reader_that_overtakes_never_meets_a_writer() {
    use control::Lock::{Exclusive, Shared};
    with_control(|shared| {
        shared.0.draw(Shared);
        on_threads(2, shared, |(control, data), index| {
            if index == 0 {
                let ticket = control.draw(Exclusive);
                assert!(!control.try_enter(Exclusive, ticket));
                control.release(Shared);
                while !control.try_enter(Exclusive, ticket) {
                    yield_now();
                }
                data.add_one();
                control.release(Exclusive);
            } else if control.try_overtake() {
                assert_eq!(data.get(), 0);
                control.leave_gate();
            }
        });
        assert!(shared.1.get() == 1 && !shared.0.try_overtake());
    });
}

pub fn a_lock_on_all_excludes_a_single_lock() {
    race_for_epochs(Epoch::SingleLocks, false);
}

pub fn a_lock_on_all_excludes_the_first_single_lock() {
    race_for_epochs(Epoch::Fenced, false);
}

pub fn a_lock_on_all_excludes_another() {
    race_for_epochs(Epoch::SingleLocks, true);
}

/// Thread 0 locks all targets, while the other locks the only target, or all too.
fn race_for_epochs(at_first: Epoch, both_lock_all: bool) {
    let shared = Rc::new((EpochCell::default(), EpochCell::default(), Data::default(), both_lock_all));
    shared.0.set(at_first);
    let entered = on_threads(2, &shared, |(window, target, data, both_lock_all), index| {
        let locks_all = index == 0 || *both_lock_all;
        if locks_all && window.take_window(Epoch::Changing, std::iter::once((0, target))).is_ok() {
            target.open(Epoch::Shared, yield_now);
        } else if locks_all || window.take_target(target).is_err() {
            return 0;
        }
        data.add_one();
        target.set(Epoch::Closed);
        if locks_all {
            window.set(Epoch::Closed);
        }
        1
    });
    assert_eq!(shared.2.get(), entered.iter().sum::<u64>());
    assert!(shared.1.get() == Epoch::Closed && matches!(shared.0.get(), Epoch::Closed | Epoch::SingleLocks));
}

pub fn accumulates_exclude_each_other() {
    with_control(|shared| {
        let done = on_threads(2, shared, |(control, data), _| u64::from(control.try_alone(|| data.add_one())));
        assert_eq!(shared.1.get(), done.iter().sum::<u64>());
        assert!(shared.1.get() > 0 && !shared.0.is_busy());
    });
}

pub fn a_notification_follows_its_data() {
    with_control(|shared| {
        on_threads(2, shared, |(control, data), index| {
            if index == 0 {
                data.add_one();
                control.notify(0);
            } else if control.notifications(0) == 1 {
                assert_eq!(data.get(), 1);
            }
        });
    });
}

/// The second word stands for the kernel, which lets an unmapping thread go on as soon as its event has been fetched.
pub fn an_unmapping_is_in_the_log_or_the_log_says_that_it_may_not_be() {
    on_threads(2, &Rc::new((Log::new(2), AtomicU64::new(0))), |(log, fetched), index| {
        if index == 1 {
            return (1..=3).for_each(|event| {
                log.write(|add| {
                    fetched.store(event, Ordering::Release);
                    add(10 * event..10 * event + 1);
                })
            });
        }
        let (events, is_complete, mut seen) = (fetched.load(Ordering::Acquire), log.is_complete(), Vec::new());
        log.read(&mut 0, |range| seen.push(range));
        let is_lost = |event| seen.iter().any(|range| range.contains(&(10 * event)));
        assert!(!is_complete || (1..=events).all(is_lost));
    });
}
