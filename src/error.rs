//! The one error type, which says where a job went wrong and whether a retry can help.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error that user code may return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What kind of thing went wrong. It decides what the supervisor does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job or its configuration is not valid. Never retried.
    Invalid,
    /// The input cannot be processed: a bad row, a sum that overflows. Never retried.
    Data,
    /// A snapshot is damaged, in use, or does not fit the job. Never retried.
    Snapshot,
    /// An error made with [`Error::permanent`], or another that no retry can cure.
    Permanent,
    /// A user's function returned an error.
    User,
    /// A user's function panicked.
    Panic,
    /// A local file or the state directory could not be read or written.
    Io,
    /// A socket, a custom source or a custom sink failed.
    Connector,
    /// A stop, a checkpoint or a call took too long.
    Timeout,
    /// The job was cancelled, or had already ended.
    Cancelled,
}

impl ErrorKind {
    pub(crate) fn can_be_retried(self) -> bool {
        matches!(self, Self::User | Self::Panic | Self::Io | Self::Connector | Self::Timeout)
    }
}

/// Why a job failed or could not start.
///
/// `Debug` prints the same sentence as `Display`, so that `main` can return it.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    operator: Option<String>,
    message: String,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
    history: Vec<String>,
}

impl Error {
    /// Marks an error from user code as one that a restart cannot cure, so the job fails at once.
    pub fn permanent(cause: impl Into<BoxError>) -> Self {
        Self::caused_by(ErrorKind::Permanent, cause)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The operator that failed, such as `map "parse"`.
    pub fn operator(&self) -> Option<&str> {
        self.0.operator.as_deref()
    }

    /// The failures before this one that led to restarts, oldest first. The last 20 are kept.
    pub fn history(&self) -> &[String] {
        &self.0.history
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details { kind, operator: None, message, cause: None, history: Vec::new() }))
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn data(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub(crate) fn snapshot(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Snapshot, message)
    }

    pub(crate) fn io(place: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::caused_by(ErrorKind::Io, cause).context(place)
    }

    pub(crate) fn user(cause: impl Into<BoxError>) -> Self {
        Self::caused_by(ErrorKind::User, cause)
    }

    pub(crate) fn connector(cause: impl Into<BoxError>) -> Self {
        Self::caused_by(ErrorKind::Connector, cause)
    }

    /// Wraps a foreign error. One of our own passes through and keeps its kind.
    pub(crate) fn caused_by(kind: ErrorKind, cause: impl Into<BoxError>) -> Self {
        match cause.into().downcast::<Self>() {
            Ok(own) => *own,
            Err(foreign) => {
                let mut error = Self::new(kind, &foreign);
                error.0.cause = Some(foreign.into());
                error
            }
        }
    }

    pub(crate) fn context(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    pub(crate) fn advice(mut self, way_out: impl fmt::Display) -> Self {
        self.0.message = format!("{}; {way_out}", self.0.message);
        self
    }

    pub(crate) fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn in_operator(mut self, label: &str) -> Self {
        self.0.operator.get_or_insert_with(|| label.to_owned());
        self
    }

    pub(crate) fn with_history(mut self, history: Vec<String>) -> Self {
        self.0.history = history;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(operator) = &self.0.operator {
            write!(f, "{operator}: ")?;
        }
        f.write_str(&self.0.message)?;
        if !self.0.history.is_empty() {
            f.write_str("\nearlier failures:")?;
        }
        self.0.history.iter().try_for_each(|failure| write!(f, "\n  {failure}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}

/// Runs code that may call into the user's, and turns a panic into an error.
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(panicked(payload)))
}

/// Drops a value whose `Drop` may be the user's.
pub(crate) fn contain_drop<T>(value: T) -> Result<()> {
    contain(|| {
        drop(value);
        Ok(())
    })
}

fn panicked(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<&str>().copied();
    match text.or(payload.downcast_ref::<String>().map(String::as_str)) {
        Some(text) => Error::new(ErrorKind::Panic, format_args!("panicked: {text}")),
        None => {
            // Dropping a payload of unknown type could panic again.
            std::mem::forget(payload);
            Error::new(ErrorKind::Panic, "panicked")
        }
    }
}
