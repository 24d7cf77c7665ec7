//! The `[partitioned]` table.

section! {
    /// Settings of the table.
    pub struct Partitioned {
    }
}
