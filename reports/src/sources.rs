//! The registry of the crates whose source `crashpoint new` copies into a project.
//!
//! Each crate calls `register_sources!` once, and the linker collects the entries. The registry is in
//! this crate because every other crate depends on it.

#[cfg(feature = "sources")]
pub use {include_dir, inventory};

/// The files of one crate.
#[cfg(feature = "sources")]
pub struct CrateSources {
    /// The name of the package.
    pub name: &'static str,
    /// The directory that it was built in.
    pub build_directory: &'static str,
    /// The text of its `Cargo.toml`.
    pub manifest: &'static str,
    /// Its `src` directory.
    pub files: include_dir::Dir<'static>,
}

#[cfg(feature = "sources")]
inventory::collect!(CrateSources);

/// Embeds the calling crate's manifest and source, and registers them.
#[cfg(feature = "sources")]
#[doc(hidden)]
#[macro_export]
macro_rules! register_sources {
    () => {
        const _: () = {
            use $crate::sources::{CrateSources, include_dir, inventory};
            inventory::submit!(CrateSources {
                name: env!("CARGO_PKG_NAME"),
                build_directory: env!("CARGO_MANIFEST_DIR"),
                manifest: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")),
                files: include_dir::include_dir!("$CARGO_MANIFEST_DIR/src"),
            });
        };
    };
}

/// Does nothing without the feature `sources`.
#[cfg(not(feature = "sources"))]
#[doc(hidden)]
#[macro_export]
macro_rules! register_sources {
    () => {};
}
