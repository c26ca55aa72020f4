//! Chooses the name of a new project's package.

use std::path::Path;

/// The names that Cargo reserves, and those of the project's dependencies.
const RESERVED_NAMES: &str =
    "alloc core std test proc_macro build deps examples incremental proptest serde";

const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum \
    extern false final fn for gen if impl in let loop macro match mod move mut override priv pub ref \
    return self static struct super trait true try type typeof unsafe unsized use virtual where while yield";

/// Returns the name of `directory`, with a prefix if Rust cannot use that as a crate's name.
pub(super) fn choose_package_name(directory: &Path) -> String {
    let directory = std::path::absolute(directory).unwrap_or_default();
    let name = directory.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && !RESERVED_NAMES.split(' ').chain(KEYWORDS.split(' ')).any(|reserved| reserved == name)
        && !super::vendor::list_crates()
            .iter()
            .any(|sources| sources.name.replace('-', "_") == name);
    if is_valid { name } else { format!("sim_{name}") }
}
