//! Reading the declarations' source. `declarations` is a link to `src/mpi`, so that a package has its own copy.

use std::{fs, path::Path};

/// Parses a source file.
pub fn parse(path: impl AsRef<Path>) -> syn::File {
    let path = path.as_ref();
    let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The first line of the documentation among `attributes`.
pub fn summary(attributes: &[syn::Attribute]) -> Option<String> {
    attributes.iter().find_map(|attribute| match &attribute.meta.require_name_value().ok()?.value {
        syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) => Some(text.value().trim().to_owned()),
        _ => None,
    })
}
