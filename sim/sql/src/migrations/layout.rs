//! Recognizes a migration tool from file names, and selects and orders the files as it does.
//! Paths are relative to the migration directory, with forward slashes.

use crashpoint_core::sorting::sort_by_key;

/// The languages in which refinery, goose, Flyway or diesel can run a migration.
const CODE_EXTENSIONS: [&str; 11] =
    ["rs", "go", "java", "kt", "scala", "groovy", "py", "sh", "bash", "ps1", "bat"];

#[derive(Debug, thiserror::Error)]
pub(super) enum LayoutError {
    #[error(
        "{0} is a migration written in code, which cannot be run. Replace it with a .sql file that has the same effect"
    )]
    Code(String),
    #[error(
        "{0} and {1} follow the layouts of different migration tools, and each tool ignores the other file. Move one of them out of the directory"
    )]
    MixedLayouts(String, String),
    #[error("{0} and {1} have the same version. Give one of them another version")]
    DuplicateVersion(String, String),
    #[error(
        "{0} has no V migration of its version, so it is either a refinery migration or a Flyway undo, and {1} exists only in Flyway. Rename the first to start with V, or remove it"
    )]
    AmbiguousUndo(String, String),
    #[error(
        "{0} resembles a migration, but Flyway and refinery ignore it. Name it like V1__description.sql, or move it out of the directory"
    )]
    Misnamed(String),
    #[error(
        "{0} is a Flyway callback, of which only beforeMigrate and afterMigrate are supported. Move its statements into a migration"
    )]
    Callback(String),
}

type Result<T> = std::result::Result<T, LayoutError>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// `1_name.sql` or `1_name.up.sql`: sqlx, goose, dbmate and golang-migrate.
    Numbered,
    /// `1_name/up.sql`
    Diesel,
    /// `1_name/migration.sql`
    Prisma,
    /// `V1__name.sql` at any depth: Flyway and refinery.
    Prefixed,
}

/// Returns the forward migrations among `paths`, which are sorted, in the order of execution.
pub(super) fn select_migrations<'a>(paths: &[&'a str]) -> Result<Vec<&'a str>> {
    let is_relevant = |path: &&str| (is_sql(path) || is_code(path)) && !is_down(path);
    let paths: Vec<_> = paths.iter().copied().filter(is_relevant).collect();
    let layout = detect_layout(&paths)?;
    let members = paths.iter().copied().filter(|path| match layout {
        Some(_) => classify_path(path) == layout,
        None => is_sql(path),
    });
    let mut members: Vec<_> = members.collect();
    if let Some(path) = members.iter().find(|path| is_code(path)) {
        return Err(LayoutError::Code(path.to_string()));
    }
    match layout {
        Some(Layout::Numbered) => sort_by_version(members, parse_numbers),
        // diesel compares versions as text, without their dashes.
        Some(Layout::Diesel) => sort_by_version(members, |path| {
            path.split(['_', '/']).next().unwrap_or(path).replace('-', "")
        }),
        Some(Layout::Prisma) => sort_by_version(members, |path| path.split('/').next()),
        Some(Layout::Prefixed) => order_prefixed(&members, &paths),
        None => {
            sort_by_key(&mut members, |path| {
                let numbers: Vec<_> = path.split('/').flat_map(parse_numbers).collect();
                (numbers.is_empty(), numbers)
            });
            Ok(members)
        }
    }
}

/// Files that a tool would find at the top level decide, so an archive in a subdirectory does not.
fn detect_layout(paths: &[&str]) -> Result<Option<Layout>> {
    let classified = paths.iter().filter_map(|path| Some((*path, classify_path(path)?)));
    let mut decisive = classified.clone().filter(|(path, layout)| match layout {
        Layout::Prefixed => !path.contains('/'),
        _ => starts_with_digit(path),
    });
    let Some((first, layout)) = decisive.next() else {
        let is_plain = |path: &&str| is_sql(path) && classify_path(path).is_none();
        let mut layouts = classified.map(|(_, layout)| layout);
        return Ok(
            layouts.find(|layout| *layout == Layout::Prefixed || !paths.iter().any(is_plain))
        );
    };
    match decisive.find(|(_, other)| *other != layout) {
        Some((other, _)) => Err(LayoutError::MixedLayouts(first.to_owned(), other.to_owned())),
        None => Ok(Some(layout)),
    }
}

fn classify_path(path: &str) -> Option<Layout> {
    match path.split_once('/') {
        _ if parse_prefixed(path).is_some() => Some(Layout::Prefixed),
        None => starts_with_digit(path).then_some(Layout::Numbered),
        Some((_, "up.sql" | "up.rs" | "mod.rs")) => Some(Layout::Diesel),
        Some((_, "migration.sql")) => Some(Layout::Prisma),
        Some(_) => None,
    }
}

/// Orders the `members` of a Flyway or refinery directory, whose files are `paths`.
fn order_prefixed<'a>(members: &[&'a str], paths: &[&'a str]) -> Result<Vec<&'a str>> {
    let parse_version = |path| parse_prefixed(path).map(|(_, version)| version);
    let select = |prefix| {
        let has_prefix = |path: &&str| parse_prefixed(path).is_some_and(|name| name.0 == prefix);
        members.iter().copied().filter(has_prefix).collect::<Vec<_>>()
    };
    let (mut versioned, mut repeatable) = (select('V'), select('R'));
    let baselines = sort_by_version(select('B'), parse_version)?;
    let [before, after] = find_callbacks(paths)?;

    // refinery rejects a repeated version, and a Flyway undo repeats the version that it undoes.
    let (undos, unpaired): (Vec<_>, Vec<_>) = select('U').into_iter().partition(|path| {
        versioned.iter().any(|other| parse_version(other) == parse_version(path))
    });
    let flyway_only = [&undos, &repeatable, &baselines].into_iter().flatten().next();
    if let (Some(path), Some(other)) = (unpaired.first(), flyway_only) {
        return Err(LayoutError::AmbiguousUndo(path.to_string(), other.to_string()));
    }
    versioned.extend(unpaired);

    let mut versioned = sort_by_version(versioned, parse_version)?;
    // On an empty database, the latest baseline replaces the migrations up to its version.
    if let Some(baseline) = baselines.last() {
        versioned.retain(|path| parse_version(path) > parse_version(baseline));
        versioned.insert(0, baseline);
    }
    sort_by_key(&mut repeatable, |path| get_stem(path).replace('_', " "));
    Ok([before, versioned, repeatable, after].concat())
}

/// Returns Flyway's `beforeMigrate` and `afterMigrate` files, and checks the names of the others.
fn find_callbacks<'a>(paths: &[&'a str]) -> Result<[Vec<&'a str>; 2]> {
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for path in paths.iter().copied().filter(|path| is_sql(path) && parse_prefixed(path).is_none())
    {
        let stem = get_stem(path);
        match stem.split("__").next().unwrap_or(stem) {
            "beforeMigrate" => before.push(path),
            "afterMigrate" => after.push(path),
            "beforeEachMigrate"
            | "afterEachMigrate"
            | "afterMigrateApplied"
            | "afterVersioned"
            | "beforeRepeatables"
            | "afterConnect" => {
                return Err(LayoutError::Callback(path.to_owned()));
            }
            _ if stem.strip_prefix(['V', 'v']).is_some_and(starts_with_digit) => {
                return Err(LayoutError::Misnamed(path.to_owned()));
            }
            _ => {}
        }
    }
    Ok([before, after])
}

/// The prefix and the version of a name such as `V1.2__name.sql`. An `R` file has no version.
fn parse_prefixed(path: &str) -> Option<(char, Vec<u128>)> {
    let (head, _) = get_stem(path.strip_suffix("/up.sql").unwrap_or(path)).split_once("__")?;
    if head == "R" {
        return Some(('R', Vec::new()));
    }
    let numbers = head.strip_prefix(['V', 'U', 'B'])?.split(['.', '_']);
    let mut version = numbers.map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?;
    // `V1` and `V1.0` are the same version.
    while version.pop_if(|number| *number == 0).is_some() {}
    Some((head.chars().next()?, version))
}

/// The numbers that `name` starts with.
fn parse_numbers(name: &str) -> Vec<u128> {
    let version = name.split("__").next().unwrap_or(name).trim_start_matches(['V', 'v']);
    let mut parts = version.split(['.', '_', '-']);
    // dbmate needs no separator after the version.
    let first = parts.next().and_then(|part| part.split(|c: char| !c.is_ascii_digit()).next());
    first.into_iter().chain(parts).map_while(|number| number.parse().ok()).collect()
}

fn sort_by_version<'a, V: Ord>(
    mut paths: Vec<&'a str>,
    parse_version: impl Fn(&'a str) -> V,
) -> Result<Vec<&'a str>> {
    sort_by_key(&mut paths, |path| parse_version(path));
    match paths.windows(2).find(|pair| parse_version(pair[0]) == parse_version(pair[1])) {
        Some(pair) => Err(LayoutError::DuplicateVersion(pair[0].to_owned(), pair[1].to_owned())),
        None => Ok(paths),
    }
}

/// The file name of `path`, without `.sql`.
fn get_stem(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path).trim_end_matches(".sql")
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn is_sql(path: &str) -> bool {
    path.to_lowercase().ends_with(".sql")
}

fn is_code(path: &str) -> bool {
    let extension = path.rsplit_once('.').map(|(_, extension)| extension);
    extension.is_some_and(|extension| CODE_EXTENSIONS.contains(&extension))
        && !path.ends_with("_test.go")
}

fn is_down(path: &str) -> bool {
    let stem = get_stem(&path.to_lowercase()).to_owned();
    stem == "down" || stem.ends_with(".down")
}
