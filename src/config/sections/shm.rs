//! The `[shm]` table.

section! {
    /// Settings of the table.
    pub struct Shm {
    }
}
