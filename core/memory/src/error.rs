//! Why a graph can't be read or planned.

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong with a graph, or with the dimensions that it was given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    /// A size passed what can be counted, which a search takes for "doesn't fit".
    pub(crate) is_overflow: bool,
}

impl Error {
    pub(crate) fn new(message: impl AsRef<str>) -> Self {
        // The message quotes the file, which may hold anything.
        let start: String = message.as_ref().chars().take(1000).collect();
        Self { message: accelport_text::one_line(&start), is_overflow: false }
    }

    pub(crate) fn overflow(what: impl std::fmt::Display) -> Self {
        Self {
            is_overflow: true,
            ..Self::new(format!("{what} overflows: it is too large to count"))
        }
    }

    pub(crate) fn within(self, context: impl std::fmt::Display) -> Self {
        Self { is_overflow: self.is_overflow, ..Self::new(format!("{context}: {self}")) }
    }
}
