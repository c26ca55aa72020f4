//! The error of a statement: a PostgreSQL error, or a construct that the model does not support.

use std::fmt;
use std::hash::{Hash, Hasher};

/// The result of an operation that can fail with a [`SqlError`].
pub type Result<T> = std::result::Result<T, SqlError>;

/// The reason that a statement failed. The payloads are boxed to keep a [`Result`] small.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SqlError {
    /// An error that PostgreSQL also returns. Simulated code can handle it.
    #[error("{} (SQLSTATE {})", .0.message, .0.code)]
    Postgres(Box<PostgresError>),
    /// The model cannot determine what PostgreSQL would do, so the run must stop. Holds the message.
    #[error("{0}")]
    Unsupported(Box<str>),
}

/// The fields of a PostgreSQL error response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PostgresError {
    /// The SQLSTATE.
    pub code: &'static str,
    /// The primary message.
    pub message: String,
    /// The schema objects that an integrity constraint violation refers to.
    pub objects: ErrorObjects,
}

/// The names of the schema objects that an integrity constraint violation refers to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ErrorObjects {
    /// The violated constraint.
    pub constraint: Option<String>,
    /// The table that the constraint belongs to.
    pub table: Option<String>,
    /// The column of a not-null constraint.
    pub column: Option<String>,
}

impl ErrorObjects {
    /// Sets the constraint name.
    pub fn with_constraint(self, name: impl ToString) -> Self {
        Self { constraint: Some(name.to_string()), ..self }
    }

    /// Sets the table name.
    pub fn with_table(self, name: impl ToString) -> Self {
        Self { table: Some(name.to_string()), ..self }
    }

    /// Sets the column name.
    pub fn with_column(self, name: impl ToString) -> Self {
        Self { column: Some(name.to_string()), ..self }
    }
}

impl SqlError {
    /// Creates a PostgreSQL error with the SQLSTATE `code`.
    #[cold]
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self::constraint_violation(code, message, ErrorObjects::default())
    }

    /// Creates a PostgreSQL error that refers to `objects`.
    #[cold]
    pub fn constraint_violation(
        code: &'static str,
        message: impl Into<String>,
        objects: ErrorObjects,
    ) -> Self {
        Self::Postgres(Box::new(PostgresError { code, message: message.into(), objects }))
    }

    /// Creates the error for a statement in an aborted transaction.
    pub fn transaction_aborted() -> Self {
        Self::new(
            "25P02",
            "current transaction is aborted, commands ignored until end of transaction block",
        )
    }

    /// Creates a [`SqlError::Unsupported`] whose message names `construct`.
    #[cold]
    pub fn unsupported(construct: impl fmt::Display) -> Self {
        Self::unsupported_with_message(format!("the database model does not support {construct}"))
    }

    /// Creates a [`SqlError::Unsupported`] whose whole message is `message`.
    #[cold]
    pub fn unsupported_with_message(message: impl Into<Box<str>>) -> Self {
        Self::Unsupported(message.into())
    }

    /// Returns the SQLSTATE, or `None` for an unsupported construct.
    pub fn code(&self) -> Option<&'static str> {
        match self {
            Self::Postgres(error) => Some(error.code),
            Self::Unsupported(_) => None,
        }
    }

    /// Returns the message, without the SQLSTATE.
    pub fn message(&self) -> &str {
        match self {
            Self::Postgres(error) => &error.message,
            Self::Unsupported(message) => message,
        }
    }

    /// Returns the constraint, table and column names, each with its wire protocol field type.
    pub fn list_object_fields(&self) -> impl Iterator<Item = (u8, &str)> {
        let fields = match self {
            Self::Postgres(error) => {
                let ErrorObjects { constraint, table, column } = &error.objects;
                Some([(b'n', constraint), (b't', table), (b'c', column)])
            }
            Self::Unsupported(_) => None,
        };
        fields
            .into_iter()
            .flatten()
            .filter_map(|(field_type, name)| Some((field_type, name.as_deref()?)))
    }

    /// Whether this is a [`SqlError::Unsupported`].
    pub fn is_unsupported(&self) -> bool {
        matches!(self, Self::Unsupported(_))
    }

    /// Whether failing to prepare a statement with this error indicates a bug in the scenario's SQL,
    /// as opposed to a failure that the protocol under test must handle.
    pub fn is_programming_error(&self) -> bool {
        self.code().is_none_or(|code| ["42", "0A", "3F"].contains(&&code[..2]))
    }
}

// Run fingerprints include this hash, so it must cover exactly the code and the message.
impl Hash for SqlError {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.code().hash(state);
        self.message().hash(state);
    }
}

/// Returns from the function with a PostgreSQL error, given its SQLSTATE and a formatted message.
#[macro_export]
macro_rules! fail {
    ($code:literal, $($message:tt)+) => {
        return Err($crate::value::SqlError::new($code, format!($($message)+)).into())
    };
}

/// Returns from the function with an error that names an unsupported construct.
#[macro_export]
macro_rules! unsupported {
    ($($construct:tt)+) => {
        return Err($crate::value::SqlError::unsupported(format_args!($($construct)+)).into())
    };
}

/// Fails with the name of the first of `clauses` that is present, so that no clause is silently
/// ignored.
pub fn reject_unsupported(clauses: &[(bool, &str)]) -> Result<()> {
    clauses
        .iter()
        .find(|clause| clause.0)
        .map_or(Ok(()), |clause| Err(SqlError::unsupported(clause.1)))
}
