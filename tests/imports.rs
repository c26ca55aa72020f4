//! Checks that the files of each crate import each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

type ModulePath = Vec<String>;

/// The paths that one file mentions, outside of its unit tests.
#[derive(Default)]
struct Module {
    /// Each imported name, with the path that it was imported from.
    imports: BTreeMap<String, Vec<String>>,
    /// The paths that it uses. A re-export is not a use.
    references: Vec<Vec<String>>,
}

impl Module {
    fn add_use_tree(&mut self, tree: &syn::UseTree, mut path: Vec<String>, is_reexport: bool) {
        let (original, local) = match tree {
            syn::UseTree::Path(segment) => {
                path.push(segment.ident.to_string());
                return self.add_use_tree(&segment.tree, path, is_reexport);
            }
            syn::UseTree::Group(group) => {
                let items = group.items.iter();
                return items.for_each(|item| self.add_use_tree(item, path.clone(), is_reexport));
            }
            syn::UseTree::Name(name) => (name.ident.to_string(), name.ident.to_string()),
            syn::UseTree::Rename(rename) => (rename.ident.to_string(), rename.rename.to_string()),
            syn::UseTree::Glob(_) => ("*".to_owned(), "*".to_owned()),
        };
        path.push(original);
        self.references.extend((!is_reexport).then(|| path.clone()));
        self.imports.insert(local, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use_tree(&item.tree, Vec::new(), !matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|segment| segment.ident.to_string());
        self.references.extend((path.segments.len() > 1).then(|| segments.collect()));
        visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<ModulePath, Module>);

impl Crate {
    fn add_module(&mut self, path: ModulePath, file: &Path, directory: &Path) {
        let syntax = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap();
        for item in &syntax.items {
            if let syn::Item::Mod(child @ syn::ItemMod { content: None, .. }) = item
                && child.ident != "tests"
            {
                let name = child.ident.to_string();
                let directory = directory.join(&name);
                let files = [directory.with_extension("rs"), directory.join("mod.rs")];
                let file = files.iter().find(|file| file.exists()).unwrap();
                self.add_module([path.clone(), vec![name]].concat(), file, &directory);
            }
        }
        self.0.entry(path).or_default().visit_file(&syntax);
    }

    /// Returns the module that defines what `path` names in `module`, following re-exports.
    fn resolve(&self, module: &ModulePath, path: &[String]) -> Option<ModulePath> {
        let mut current = module.clone();
        for (index, segment) in path.iter().enumerate() {
            let child = [current.clone(), vec![segment.clone()]].concat();
            match segment.as_str() {
                "crate" => current.clear(),
                "super" => drop(current.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => current = child,
                _ if index == 0 => return None,
                _ => {
                    let import = self.0[&current].imports.get(segment);
                    return match import {
                        Some(origin) => self.resolve(&current, origin),
                        None => Some(current),
                    };
                }
            }
        }
        Some(current)
    }

    /// Returns the modules that are on a cycle, each with its imports among them.
    fn find_cycles(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut graph = BTreeMap::new();
        for (path, module) in &self.0 {
            let targets = module.references.iter().filter_map(|target| self.resolve(path, target));
            let targets = targets.filter(|target| target != path).map(|target| target.join("::"));
            graph.insert(path.join("::"), targets.collect::<BTreeSet<_>>());
        }
        // A module that imports nothing, or that nothing imports, is on no cycle.
        loop {
            let previous = graph.clone();
            graph.retain(|name, targets| {
                targets.retain(|target| previous.contains_key(target));
                !targets.is_empty() && previous.values().any(|imports| imports.contains(name))
            });
            if graph == previous {
                return graph;
            }
        }
    }
}

fn load_crate(root_file: &Path) -> Crate {
    let mut loaded = Crate::default();
    loaded.add_module(Vec::new(), root_file, root_file.parent().unwrap());
    loaded
}

/// Lists the root files of the packages in `directory` and up to `depth` levels below it.
fn list_crate_roots(directory: &Path, depth: u32) -> Vec<PathBuf> {
    let mut roots = Vec::from(["src/lib.rs", "src/main.rs"].map(|file| directory.join(file)));
    roots.retain(|root| root.exists() && directory.join("Cargo.toml").exists());
    for entry in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if depth > 0 && entry.is_dir() && !entry.ends_with("target") {
            roots.extend(list_crate_roots(&entry, depth - 1));
        }
    }
    roots
}

#[test]
fn workspace_has_no_import_cycles() {
    let roots = list_crate_roots(Path::new("."), 2);
    assert!(roots.len() > 10, "{roots:?}");
    let cycles = roots.iter().map(|root| (root, load_crate(root).find_cycles()));
    let cycles = cycles.filter(|(_, cycles)| !cycles.is_empty());
    let report: String = cycles.map(|(root, cycles)| format!("{root:?}: {cycles:?}\n")).collect();
    assert!(report.is_empty(), "{report}");
}

#[test]
fn cycle_through_reexport_is_found() {
    let directory = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A;"),
        ("a.rs", "pub struct A(super::b::B);"),
        ("b.rs", "use crate::A; pub struct B(Option<Box<A>>);"),
        ("c.rs", "use crate::A;"),
    ] {
        fs::write(directory.path().join(file), text).unwrap();
    }
    let cycles = load_crate(&directory.path().join("lib.rs")).find_cycles();
    assert_eq!(Vec::from_iter(cycles.keys()), ["a", "b"]);
}
