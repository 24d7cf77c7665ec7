//! Old names, until their users have moved. Each only forwards to its new name.

use super::call::{Blocks, Root};

pub use super::context::CollectiveContext as Team;

#[allow(non_upper_case_globals)]
impl Root {
    pub const Here: Self = Self::ThisRank;
    pub const Beside: Self = Self::ProcNull;
}

impl<B> Blocks<B> {
    #[allow(non_snake_case)]
    pub fn Listed(blocks: Vec<B>) -> Self {
        Self::Varying(blocks)
    }
}
