//! The `[message]` table.

section! {
    /// Settings of the table.
    pub struct Message {
    }
}
