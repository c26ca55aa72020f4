//! The initial state of a database, which is built once from a schema script and cloned for each
//! run.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use crashpoint_core::model::Step;
use crashpoint_core::value::error::{Result, SqlError};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::catalog;
use super::engine::{Block, Engine, Session};
use super::exec::{Context, Interrupt, Progress};
use super::parse::TokenizedStatement;
use super::parse::lexer::{LineError, Origin, lex_script, split_at_terminators};
use super::server::Database;
use super::statement::Schema;
use crate::template_error::{SchemaError, ScriptLocation, WaiverError};

/// A database on which a schema script has run.
#[derive(Clone)]
pub struct Template(Arc<TemplateState>);

struct TemplateState {
    engine: Engine,
    /// Cached copies with one more waived object, by the object's name.
    variants: Mutex<Vec<(SmolStr, Template)>>,
}

/// Templates by schema script. It is thread-local, so that cores do not contend on reference
/// counts.
pub type TemplateCache = FxHashMap<Box<str>, Template>;

/// Bounds memory use when a scenario interpolates its workload into its schema.
const MAX_CACHE_ENTRIES: usize = 100;

thread_local! {
    static CACHE: RefCell<TemplateCache> = RefCell::default();
}

/// Replaces this thread's cache with `cache`, and returns the previous one.
pub fn swap_template_cache(cache: TemplateCache) -> TemplateCache {
    CACHE.replace(cache)
}

impl Template {
    fn new(engine: Engine) -> Self {
        Self(Arc::new(TemplateState { engine, variants: Mutex::default() }))
    }

    /// Runs `script` on an empty database, or returns the cached result.
    pub fn load(script: &str) -> std::result::Result<Self, SchemaError> {
        CACHE.with_borrow_mut(|cache| {
            if let Some(template) = cache.get(script) {
                return Ok(template.clone());
            }
            if cache.len() == MAX_CACHE_ENTRIES {
                cache.clear();
            }
            let template = Self::new(load_engine(script)?);
            cache.insert(script.into(), template.clone());
            Ok(template)
        })
    }

    /// Returns a copy that ignores the unsupported object `name`.
    pub fn with_waiver(&self, name: &str) -> std::result::Result<Self, WaiverError> {
        let mut variants = self.0.variants.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, variant)) = variants.iter().find(|variant| variant.0 == name) {
            return Ok(variant.clone());
        }
        let mut engine = self.0.engine.clone();
        let mut catalog = engine.schema.catalog.clone();
        let known = list_unsupported_objects(&catalog);
        if !known.iter().any(|known| known == name) {
            return Err(WaiverError::UnknownObject { name: name.to_owned(), known });
        }
        catalog.waived.push(name.into());
        engine.schema = Arc::new(Schema::new(catalog, engine.schema.generation));
        variants.push((name.into(), Self::new(engine)));
        Ok(variants[variants.len() - 1].1.clone())
    }

    /// Creates a database in the template's state.
    pub fn create_database(&self) -> Database {
        Database::new(self.0.engine.clone())
    }
}

fn list_unsupported_objects(catalog: &catalog::Catalog) -> Vec<SmolStr> {
    let attached = catalog
        .all_tables()
        .flat_map(|(_, table)| &table.unsupported_objects)
        .map(|object| &object.name);
    attached
        .chain(&catalog.routines)
        .chain(catalog.views.iter().map(|view| &view.name.name))
        .cloned()
        .collect()
}

fn load_engine(script: &str) -> std::result::Result<Engine, SchemaError> {
    let (mut engine, mut session) = (Engine::default(), Session::default());
    let mut transaction_start = ScriptLocation::default();
    for (file, text) in split_files(script) {
        let locate = |line| ScriptLocation { file: file.map(str::to_owned), line };
        let build_error =
            |line, error| SchemaError::StatementFailed { location: locate(line), error };
        let lexemes = lex_script(text, Origin::File)
            .map_err(|LineError { line, error }| build_error(line, error))?;
        for statement in split_at_terminators(&lexemes) {
            let line = statement[0].line;
            if session.block == Block::Outside {
                transaction_start = locate(line);
            }
            run_statement(&mut engine, &mut session, TokenizedStatement::new(text, statement))
                .map_err(|error| build_error(line, error))?;
        }
        // Migrations are deployed at different times, so none can rely on the session of another.
        if session.block == Block::Outside {
            engine.locks.release_session_locks(session.id);
            session = Session::default();
        }
    }
    if session.block != Block::Outside {
        return Err(SchemaError::UnfinishedTransaction { start: transaction_start });
    }
    engine.changes.clear();
    engine.unobserved_changes.clear();
    engine.notifications.clear();
    Ok(engine)
}

fn run_statement(
    engine: &mut Engine,
    session: &mut Session,
    tokenized: Result<TokenizedStatement>,
) -> Result<()> {
    let (schema, step) = (Arc::clone(&engine.schema), &mut Step::default());
    let statement = schema.compile("", tokenized, session.settings.search_path);
    if !statement.parameters().is_empty() {
        return Err(SqlError::unsupported("parameters in a schema"));
    }
    if session.block == Block::Outside {
        engine.begin(session, step.now);
    }
    match (Context {
        engine,
        session,
        step,
        progress: &mut Progress::default(),
        catalog: &schema.catalog,
    })
    .execute(&statement, &[])
    {
        Ok(_) => Ok(()),
        Err(Interrupt::Error(error)) => Err(error),
        Err(Interrupt::Wait(_)) => Err(SqlError::unsupported("waiting in a schema")),
    }
}

/// The prefix of the line that `migrations` inserts before each file.
pub(crate) const FILE_MARKER: &str = "-- crashpoint: file ";

/// Splits `script` at each `FILE_MARKER` line, into file names and texts. The text before the first
/// mark has no name.
fn split_files(script: &str) -> Vec<(Option<&str>, &str)> {
    let mut files = Vec::new();
    let (mut name, mut start, mut end) = (None, 0, 0);
    for line in script.split_inclusive('\n') {
        if let Some(next_name) = line.strip_prefix(FILE_MARKER) {
            files.push((name, &script[start..end]));
            (name, start) = (Some(next_name.trim_end()), end + line.len());
        }
        end += line.len();
    }
    files.push((name, &script[start..]));
    files
}
