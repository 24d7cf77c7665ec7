//! The `[progress]` table.

section! {
    /// Settings of the table.
    pub struct Progress {
    }
}
