//! Windows.

use super::{
    attributes::{Labels, Owner},
    errhandler::Handler,
};
use crate::prelude::*;

pub struct WinObject {
    pub handler: Handler,
    labels: Labels,
}

impl Kind for WinObject {
    const NAME: &str = "window";
    const CLASS: i32 = MPI_ERR_WIN;
    const NULL: Win = MPI_WIN_NULL;
}

impl Owner for WinObject {
    fn labels(&self) -> &Labels {
        &self.labels
    }
}
