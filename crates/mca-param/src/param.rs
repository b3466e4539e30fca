//! The declaration of one parameter.

use crate::kind::Kind;

/// A parameter as its component declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Param {
    name: String,
    kind: Kind,
    default: String,
    help: String,
    level: u8,
    synonyms: Vec<Synonym>,
    job_wide: bool,
    secret: bool,
}

/// Another full name for a parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    name: String,
    deprecated: bool,
    values: Vec<(String, String)>,
}

impl Param {
    /// `name` is the part after `framework_component_`; `default` is written as a user would write it.
    pub fn new(name: &str, kind: Kind, default: &str, help: &str) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            default: default.to_owned(),
            help: help.to_owned(),
            level: 3,
            synonyms: Vec::new(),
            job_wide: false,
            secret: false,
        }
    }

    /// Whom it is for: 1 to 3 users, 4 to 6 tuners, 7 to 9 developers, each from basic to all. Unless given, 3.
    #[must_use]
    pub fn level(mut self, level: u8) -> Self {
        self.level = level.clamp(1, 9);
        self
    }

    /// Adds another full name that sets it.
    #[must_use]
    pub fn synonym(self, full_name: &str) -> Self {
        self.synonym_with_values(full_name, &[])
    }

    /// Adds a synonym with a vocabulary of its own: each pair is a value of the synonym and what it means here.
    #[must_use]
    pub fn synonym_with_values(mut self, full_name: &str, values: &[(&str, &str)]) -> Self {
        let values = values
            .iter()
            .map(|&(theirs, ours)| (theirs.to_owned(), ours.to_owned()))
            .collect();
        self.synonyms.push(Synonym {
            name: crate::name::normalize(full_name),
            deprecated: false,
            values,
        });
        self
    }

    /// Adds a former full name, which still sets it but warns.
    #[must_use]
    pub fn deprecated(mut self, full_name: &str) -> Self {
        self.synonyms.push(Synonym {
            name: crate::name::normalize(full_name),
            deprecated: true,
            values: Vec::new(),
        });
        self
    }

    /// Requires every process of a job to hold the same value.
    #[must_use]
    pub fn job_wide(mut self) -> Self {
        self.job_wide = true;
        self
    }

    /// Keeps its value out of listings, logs and messages, and from other components' plugin files.
    ///
    /// Its text reads `<secret>`, and only [`Params::get`](crate::Params::get) gives the value. It cannot be
    /// [job-wide](Self::job_wide), since those values are sent to peers.
    #[must_use]
    pub fn secret(mut self) -> Self {
        self.secret = true;
        self
    }

    /// The part of the name after `framework_component_`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// The default, as declared.
    pub fn default_text(&self) -> &str {
        &self.default
    }

    /// What it is for.
    pub fn help(&self) -> &str {
        &self.help
    }

    /// The level, 1 to 9.
    pub fn info_level(&self) -> u8 {
        self.level
    }

    /// Open MPI's name for the level, from `user/basic` to `dev/all`.
    pub fn level_name(&self) -> String {
        let index = usize::from(self.level - 1);
        format!(
            "{}/{}",
            ["user", "tuner", "dev"][index / 3],
            ["basic", "detail", "all"][index % 3]
        )
    }

    /// Its other names, the deprecated ones included.
    pub fn synonyms(&self) -> &[Synonym] {
        &self.synonyms
    }

    /// Whether every process of a job must hold the same value.
    pub fn is_job_wide(&self) -> bool {
        self.job_wide
    }

    /// Whether its value is kept from view.
    pub fn is_secret(&self) -> bool {
        self.secret
    }
}

impl Synonym {
    /// The full name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether using it warns.
    pub fn is_deprecated(&self) -> bool {
        self.deprecated
    }

    /// Each value it takes and what that means for the parameter. Empty if it takes the parameter's own values.
    pub fn values(&self) -> &[(String, String)] {
        &self.values
    }
}
