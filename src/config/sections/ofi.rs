//! The `[ofi]` table.

section! {
    /// Settings of the table.
    pub struct Ofi {
    }
}
