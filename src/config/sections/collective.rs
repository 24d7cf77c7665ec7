//! The `[collective]` table.

section! {
    /// Settings of the table.
    pub struct Collective {
    }
}
