//! How a file is opened, and the hints that tune its collective accesses.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Read,
    Write,
    ReadWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Creation {
    /// The file must exist.
    Never,
    IfMissing,
    /// The file must not exist.
    Exclusive,
    /// As `IfMissing`, and a file that exists is emptied.
    Truncating,
}

/// All ranks give the same mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub permission: Permission,
    pub creation: Creation,
    /// The file pointers start at the end of the file.
    pub append: bool,
    /// Only the shared pointer is used, and it only moves forward.
    pub sequential: bool,
    pub delete_on_close: bool,
}

impl Mode {
    pub const fn new(permission: Permission, creation: Creation) -> Self {
        Self { permission, creation, append: false, sequential: false, delete_on_close: false }
    }

    /// A number that differs for any two modes.
    pub(super) fn code(self) -> u64 {
        let flags = [self.append, self.sequential, self.delete_on_close].map(u8::from);
        u64::from_le_bytes([self.permission as u8, self.creation as u8, flags[0], flags[1], flags[2], 0, 0, 0])
    }
}

/// The hints of rank 0 count for all ranks. A field of 0 is not given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Hints {
    pub aggregators: u64,
    /// The bytes of an aggregator's two buffers together.
    pub buffer_size: u64,
    pub striping_factor: u64,
    pub striping_unit: u64,
    /// The permissions of a new file, before the umask.
    pub permissions: u64,
    buffering: u64,
}

impl Hints {
    /// Makes collective accesses use two phases always or never. With `None`, each access chooses.
    pub fn set_buffering(&mut self, choice: Option<bool>) {
        self.buffering = choice.map_or(1, |choice| 2 + u64::from(choice));
    }

    pub fn buffering(&self) -> Option<bool> {
        self.buffering.checked_sub(2).map(|choice| choice == 1)
    }

    /// These hints, and the `older` ones where these give none.
    pub(super) fn or(self, older: Self) -> Self {
        let [new, old]: [[u64; 6]; 2] = [self, older].map(bytemuck::cast);
        bytemuck::cast::<[u64; 6], _>(std::array::from_fn(
            |index| if new[index] == 0 { old[index] } else { new[index] },
        ))
    }
}
