//! Checks the imports against the layers of `docs/architecture.md`: no layer uses one above it, and the files of a
//! folder do not use each other in a cycle.
//!
//! A path counts as a use of the file that defines the item, so a re-export hides nothing. Tests are left out.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use syn::{Item, UseTree, Visibility};

/// The modules of the library, from the top row down. A module may use those of its own row and of the rows below.
const LAYERS: &[&[&str]] = &[
    &["raw"],
    &["api", "mpi"],
    &["io"],
    &["runtime"],
    &["partitioned", "window"],
    &["comm", "collective", "message"],
    &["transfer"],
    &["engine"],
    &["memory"],
    &["fabric"],
    &["profile"],
    &["datatype", "group", "bootstrap", "config", "topology"],
    &["element", "error", "rank", "sync", "fuzz"],
];

const CRATES: &[&str] = &["src/lib.rs", "src/bin/partita/main.rs", "abi/src/lib.rs"];

type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// The names that `use` items bind, each with the path as written.
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    defined: BTreeSet<String>,
    /// The paths that the code mentions. A re-export is not one.
    mentions: BTreeSet<Segments>,
}

impl Module {
    fn import(&mut self, mut path: Segments, tree: &UseTree, is_re_export: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, is_re_export);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree, is_re_export));
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if name != "self" {
            path.push(name.to_string());
        }
        if !is_re_export {
            self.mentions.insert(path.clone());
        }
        self.imports.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path);
    }

    /// Records every `a::b::c` among the tokens, so that the bodies of macros count too.
    fn mention(&mut self, tokens: TokenStream) {
        let (mut path, mut colons, mut is_field) = (Segments::new(), 0, false);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
                TokenTree::Ident(name) if colons == 2 && !path.is_empty() => {
                    path.push(name.to_string());
                    colons = 0;
                }
                other => {
                    self.mention_path(std::mem::take(&mut path));
                    colons = 0;
                    match &other {
                        TokenTree::Ident(name) if !is_field => path.push(name.to_string()),
                        TokenTree::Group(group) => self.mention(group.stream()),
                        _ => {}
                    }
                    is_field = matches!(other, TokenTree::Punct(mark) if mark.as_char() == '.');
                }
            }
        }
        self.mention_path(path);
    }

    fn mention_path(&mut self, path: Segments) {
        // A single word in lower case is a variable or a keyword far more often than an item.
        if path.len() > 1 || path.first().is_some_and(|name| name.starts_with(char::is_uppercase)) {
            self.mentions.insert(path);
        }
    }
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn join(path: &[String], name: &str) -> Segments {
    path.iter().cloned().chain([name.to_owned()]).collect()
}

/// The files of one crate, by their module paths.
#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read(root: &Path) -> Self {
        let mut this = Self::default();
        this.read_file(Vec::new(), root, root.parent().unwrap());
        this
    }

    fn read_file(&mut self, path: Segments, file: &Path, folder: &Path) {
        let source = fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        let mut module = Module::default();
        for item in syn::parse_file(&source).unwrap().items {
            let tokens = item.to_token_stream();
            let text = tokens.to_string();
            match &item {
                _ if text.split('{').next().unwrap().contains("# [cfg (test)]") => {}
                Item::Use(import) => {
                    module.import(Vec::new(), &import.tree, !matches!(import.vis, Visibility::Inherited))
                }
                Item::Mod(child) if child.content.is_none() => {
                    let name = child.ident.to_string();
                    let flat = folder.join(format!("{name}.rs"));
                    let file = if flat.exists() { flat } else { folder.join(&name).join("mod.rs") };
                    self.read_file(join(&path, &name), &file, &folder.join(name));
                }
                _ => {
                    module.defined.extend(name_of(&item));
                    module.mention(tokens);
                }
            }
        }
        self.0.insert(path, module);
    }

    /// The module that defines what `path` names inside `scope`, or `None` if that is outside the crate.
    fn resolve(&self, scope: &[String], path: &[String], depth: usize) -> Option<Segments> {
        let Some((first, rest)) = path.split_first() else { return Some(scope.to_vec()) };
        let (module, child, depth) = (self.0.get(scope)?, join(scope, first), depth.checked_sub(1)?);
        match first.as_str() {
            "crate" => self.resolve(&[], rest, depth),
            "self" => self.resolve(scope, rest, depth),
            "super" => self.resolve(scope.split_last()?.1, rest, depth),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest, depth).or(Some(child)),
            _ if module.defined.contains(first) => Some(scope.to_vec()),
            _ => match module.imports.get(first) {
                Some(import) => self.resolve(scope, &[import, rest].concat(), depth),
                None => module.globs.iter().find_map(|glob| {
                    let glob_is_local = matches!(glob[0].as_str(), "crate" | "super" | "self")
                        || self.0.contains_key(&join(scope, &glob[0]));
                    let source = self.resolve(scope, glob_is_local.then_some(glob)?, depth)?;
                    self.resolve(&source, path, depth.min(8))
                }),
            },
        }
    }

    /// Every use of one module by another, with a path that shows it.
    fn uses(&self) -> BTreeMap<(Segments, Segments), String> {
        let mut uses = BTreeMap::new();
        for (user, module) in &self.0 {
            for path in &module.mentions {
                // Importing a module uses nothing yet: the paths that go through it do.
                let used = self.resolve(user, path, 32).filter(|used| used != user && used.last() != path.last());
                uses.extend(used.map(|used| ((user.clone(), used), path.join("::"))));
            }
        }
        uses
    }

    /// The uses that lie on a cycle among the files and subfolders of one folder.
    fn cycles(&self) -> Vec<String> {
        let mut edges = BTreeMap::new();
        for ((user, used), path) in self.uses() {
            let depth = user.iter().zip(&used).take_while(|(a, b)| a == b).count();
            let entry = |module: &Segments| module[..module.len().min(depth + 1)].to_vec();
            let text = format!("{} uses {path} of {}", user.join("/"), used.join("/"));
            edges.insert((depth, entry(&user), entry(&used)), text);
        }
        let reaches = |depth: usize, from: &Segments, to: &Segments| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
            while let Some(node) = next.pop() {
                let onward = edges.keys().filter(|(level, user, _)| *level == depth && user == node);
                next.extend(onward.map(|(_, _, used)| used).filter(|used| seen.insert(*used)));
            }
            seen.contains(to)
        };
        edges
            .iter()
            .filter(|((depth, user, used), _)| reaches(*depth, used, user))
            .map(|(_, text)| text.clone())
            .collect()
    }
}

fn checkout() -> PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR").map_or_else(|| ".".into(), PathBuf::from)
}

#[test]
fn no_layer_uses_one_above_it() {
    let row = |module: &Segments| {
        let name = module.first()?;
        let row = LAYERS.iter().position(|row| row.contains(&name.as_str()));
        Some(row.unwrap_or_else(|| panic!("src/{name} is in no layer")))
    };
    let upward: Vec<_> = (Crate::read(&checkout().join(CRATES[0])).uses().into_iter())
        .filter(|((user, used), _)| row(user) > row(used))
        .map(|((user, used), path)| format!("{} uses {path} of {}", user.join("/"), used.join("/")))
        .collect();
    assert!(upward.is_empty(), "these imports go upward:\n{}", upward.join("\n"));
}

#[test]
fn no_folder_has_a_cycle() {
    let cycles: Vec<_> = (CRATES.iter())
        .flat_map(|root| {
            Crate::read(&checkout().join(root)).cycles().into_iter().map(move |edge| format!("{root}: {edge}"))
        })
        .collect();
    assert!(cycles.is_empty(), "these imports lie on cycles:\n{}", cycles.join("\n"));
}

#[test]
fn a_cycle_through_a_re_export_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("lib.rs", "mod a; mod b; pub use a::A;");
    write("a.rs", "pub struct A(crate::b::B);");
    write("b.rs", "pub struct B; #[cfg(test)] mod tests { use crate::A; }");
    assert_eq!(Crate::read(&folder.path().join("lib.rs")).cycles(), [""; 0]);

    write("b.rs", "use super::A; pub struct B;");
    let cycles = Crate::read(&folder.path().join("lib.rs")).cycles();
    assert_eq!(cycles, ["a uses crate::b::B of b", "b uses super::A of a"]);
}
