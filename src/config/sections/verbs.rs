//! The `[verbs]` table.

section! {
    /// Settings of the table.
    pub struct Verbs {
    }
}
