//! The `[window]` table.

section! {
    /// Settings of the table.
    pub struct Window {
    }
}
