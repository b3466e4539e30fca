//! The one spelling of a name.

/// Letter case, and `-` or `.` against `_`, do not matter in a name.
pub(crate) fn normalize(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace(['-', '.'], "_")
}
