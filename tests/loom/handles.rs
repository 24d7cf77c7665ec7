//! The table behind MPI's handles.

use crate::{
    sync::{AtomicPtr, AtomicU64, Data, spawn},
    table::{Holder, RESERVED_STAMPS, Table},
};
use std::{ptr, rc::Rc};

/// Only one thread of a model reserves and recycles, because loom cannot see the table's mutex.
fn table<T>() -> Rc<Table<T>> {
    let directory = Vec::from(RESERVED_STAMPS.map(|stamp| ptr::from_ref(Box::leak(Box::new(AtomicU64::new(stamp))))));
    // SAFETY: the directory and its stamps are leaked.
    Rc::new(unsafe { Table::new(1, AtomicU64::new(1), AtomicPtr::new(directory.leak().as_mut_ptr())) })
}

/// The other thread guesses the identifier, so only the table orders its accesses.
pub fn a_lookup_during_growth_finds_nothing_or_the_whole_object() {
    let id = table().reserve().fill(Holder::Program, || 0).id();
    let table = table::<u32>();
    let other = table.clone();
    let lookup = spawn(move || other.find(id).map(|slot| *slot.value()));
    assert_eq!(table.reserve().fill(Holder::Program, || 7).id(), id);
    assert!(matches!(lookup.join().unwrap(), None | Some(7)));
}

pub fn a_freed_handle_never_finds_a_later_object_of_its_slot() {
    let table = table();
    let slot = table.reserve().fill(Holder::Program, || 1);
    let (freed, short) = (slot.id(), slot.short_id());
    let vacant = slot.release(Holder::Program).unwrap().unwrap();
    let other = table.clone();
    // The second value is the stamp of the vacant slot.
    let lookup = spawn(move || {
        [freed, (freed + (1 << 32)) ^ 1].iter().all(|&id| other.find(id).is_none()) && other.find_short(short).is_none()
    });
    let slot = vacant.fill(Holder::Program, || 2);
    table.recycle(slot.release(Holder::Program).unwrap().unwrap());
    assert!(lookup.join().unwrap());
}

pub fn the_last_reference_drops_the_object_after_every_use() {
    struct Object(Rc<Data>);

    impl Drop for Object {
        fn drop(&mut self) {
            self.0.add_one();
        }
    }

    let drops = Rc::new(Data::default());
    let slot = table().reserve().fill(Holder::Program, || Object(drops.clone()));
    slot.retain(Holder::Library);
    let use_and_release = move |holder| {
        assert_eq!(slot.value().0.get(), 0);
        slot.release(holder).unwrap().is_some()
    };
    let library = spawn(move || use_and_release(Holder::Library));
    let was_last = use_and_release(Holder::Program);
    assert!(slot.release(Holder::Program).is_err());
    assert!(was_last != library.join().unwrap() && drops.get() == 1);
}
