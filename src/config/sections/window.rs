//! The `[window]` table.

section! {
    /// One-sided windows.
    pub struct Window {
        /// `MPI_Win_lock_all` locks a rank of another host when it is first accessed. With `false` it locks, and
        /// connects to, all ranks at once and in order. A program needs that if a rank holds an exclusive lock while it
        /// waits for another lock, or for a rank that is inside `MPI_Win_lock_all`'s epoch.
        lazy_lock_all: bool = true,
    }
}
