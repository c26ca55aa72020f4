//! Copies crashpoint's crates into a project, so that it builds without their being in a registry.

use std::path::{Path, PathBuf};

use crashpoint_reports::sources::{CrateSources, inventory};

const VENDOR_DIRECTORY: &str = "vendor/crashpoint";
/// The package of the library, and the subdirectory in which a project's manifest expects it.
const LIBRARY: (&str, &str) = ("crashpoint", "sim");

/// Returns every crate in this binary that has called `register_sources!`, sorted by name.
pub(super) fn list_crates() -> Vec<&'static CrateSources> {
    let mut crates: Vec<_> = inventory::iter::<CrateSources>().collect();
    crates.sort_by_key(|sources| sources.name);
    crates
}

/// Returns the path of a crate in the workspace. That is `None` if it was built from a package, whose
/// manifest names its dependencies by version alone.
fn find_workspace_path(sources: &CrateSources) -> Option<&'static Path> {
    Path::new(sources.build_directory).strip_prefix(env!("CARGO_MANIFEST_DIR")).ok()
}

fn get_vendored_path(sources: &CrateSources) -> PathBuf {
    let fallback = if sources.name == LIBRARY.0 { LIBRARY.1 } else { sources.name };
    Path::new(VENDOR_DIRECTORY).join(find_workspace_path(sources).unwrap_or(Path::new(fallback)))
}

/// Returns the path in the project and the contents of each vendored file.
pub(super) fn list_vendored_files() -> Vec<(PathBuf, &'static [u8])> {
    let licenses: [(_, &[u8]); 2] = [
        ("LICENSE-MIT", include_bytes!("../../LICENSE-MIT")),
        ("LICENSE-APACHE", include_bytes!("../../LICENSE-APACHE")),
    ];
    let mut files =
        Vec::from(licenses.map(|(name, text)| (Path::new(VENDOR_DIRECTORY).join(name), text)));
    for sources in list_crates() {
        let root = get_vendored_path(sources);
        files.push((root.join("Cargo.toml"), sources.manifest.as_bytes()));
        let mut directories = vec![&sources.files];
        while let Some(directory) = directories.pop() {
            directories.extend(directory.dirs());
            files.extend(
                directory.files().map(|file| (root.join("src").join(file.path()), file.contents())),
            );
        }
    }
    files
}

/// Returns the section of a project's manifest that lets packaged crates find each other. It lists the
/// library and the crates that it depends on, since Cargo warns of a patch that is not used.
pub(super) fn format_patch_section() -> String {
    let mut packaged = list_crates();
    packaged.retain(|sources| find_workspace_path(sources).is_none());
    let mut pending: Vec<_> =
        packaged.extract_if(.., |sources| sources.name == LIBRARY.0).collect();
    let mut entries = String::new();
    while let Some(sources) = pending.pop() {
        entries += &format!("{}.path = '{}'\n", sources.name, get_vendored_path(sources).display());
        pending.extend(
            packaged.extract_if(.., |dependency| sources.manifest.contains(dependency.name)),
        );
    }
    if entries.is_empty() { entries } else { format!("\n[patch.crates-io]\n{entries}") }
}
