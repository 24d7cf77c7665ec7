//! The library's `sync` module, made of loom's types.

pub use loom::{
    cell::UnsafeCell,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering},
    thread::yield_now,
};

use std::{cell::RefCell, collections::BTreeMap};

pub const SPINS: usize = 1;
pub const CALLS_FOR_PRIVILEGE: u32 = 1;

pub fn light_fence() {
    loom::sync::atomic::fence(Ordering::SeqCst);
}

pub fn has_heavy_fence() -> bool {
    true
}

pub fn heavy_fence() -> std::io::Result<()> {
    light_fence();
    Ok(())
}

// loom runs all its threads on one of the system's.
std::thread_local!(static WORDS: RefCell<BTreeMap<usize, Box<AtomicU64>>> = RefCell::default());

/// Zeroed memory for one execution, with a model in place of the word at each of the `offsets`.
pub struct Mapping(Vec<u64>);

impl Mapping {
    pub fn new(len: usize, offsets: impl IntoIterator<Item = usize>) -> Self {
        let memory = vec![0; len.div_ceil(8)];
        WORDS.set(offsets.into_iter().map(|offset| (memory.as_ptr().addr() + offset, Box::default())).collect());
        Self(memory)
    }

    pub fn base(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// # Safety
/// The word is of the latest [`Mapping`], and is not used after the next is made.
pub unsafe fn shared_word<'a>(address: *mut u8) -> &'a AtomicU64 {
    // SAFETY: by this function's contract.
    WORDS.with_borrow(|words| unsafe { &*std::ptr::from_ref(&*words[&address.addr()]) })
}

pub fn thread_id() -> u64 {
    loom::thread_local!(static ANCHOR: u8 = 0);
    ANCHOR.with(|anchor| std::ptr::from_ref(anchor).addr() as u64)
}

/// A thread with a stack that is large enough for the engine.
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + 'static) -> loom::thread::JoinHandle<T> {
    struct Anywhere<F>(F);
    // SAFETY: loom's threads are one thread of the system.
    unsafe impl<F> Send for Anywhere<F> {}
    let body = Anywhere(body);
    loom::thread::Builder::new().stack_size(16 << 10).spawn(move || ({ body }.0)()).unwrap()
}

/// Plain data, on which loom reports any two accesses that nothing orders.
#[derive(Default)]
pub struct Data(UnsafeCell<u64>);

impl Data {
    pub fn get(&self) -> u64 {
        // SAFETY: loom checks the access.
        self.0.with(|value| unsafe { *value })
    }

    pub fn add_one(&self) {
        // SAFETY: loom checks the access.
        self.0.with_mut(|value| unsafe { *value += 1 });
    }
}
