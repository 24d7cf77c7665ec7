//! The constants of each ABI, as numbers.

use quote::ToTokens;
use syn::{Expr, Item};

use super::Abi;
use crate::{c, parse, peer};

pub struct Constant {
    pub name: String,
    /// For a handle, its kind.
    pub kind: String,
    /// For a handle, its value in Fortran.
    pub value: i64,
}

pub fn read(abi: Abi) -> Vec<Constant> {
    let mut constants = if abi == Abi::Standard { standard() } else { of_peer(abi) };
    // Fortran has procedures of these names, and no tool interface.
    constants.retain(|Constant { name, .. }| !name.contains("_FN") && !name.starts_with("MPI_T_"));
    constants
}

fn of_peer(abi: Abi) -> Vec<Constant> {
    let mut constants = Vec::new();
    for set in peer::constants::read() {
        for row in set.rows {
            let value = if abi == Abi::Mpich { row.mpich } else { row.openmpi };
            constants.extend(value.map(|value| Constant { name: row.name, kind: set.name.clone(), value }));
        }
    }
    constants
}

fn number(text: &str) -> Option<i64> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| i64::from_str_radix(digits, 16)).ok()
}

fn standard() -> Vec<Constant> {
    let mut constants: Vec<Constant> = Vec::new();
    for item in
        ["declarations/constants.rs", "declarations/predefined.rs"].into_iter().flat_map(|file| parse(file).items)
    {
        let Item::Const(item) = item else { continue };
        let inner = if let Expr::Call(call) = &*item.expr { &call.args[0] } else { &item.expr };
        let text = inner.to_token_stream().to_string().replace(' ', "");
        let value = number(&text).or_else(|| Some(constants.iter().find(|other| other.name == text)?.value));
        let value = value.unwrap_or_else(|| panic!("{} is neither a number nor another constant", item.ident));
        constants.push(Constant { name: item.ident.to_string(), kind: c::head(&item.ty), value });
    }
    let extensions = include_str!("../mpi_ext.h.in").lines().filter_map(|line| {
        let (name, value) = line.strip_prefix("#define ")?.split_once(' ')?;
        Some(Constant { name: name.into(), kind: "i32".into(), value: number(value)? })
    });
    constants.extend(extensions);
    constants
}
