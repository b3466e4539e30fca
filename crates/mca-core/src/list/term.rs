//! One item of a list, and what it may name.

use std::net::IpAddr;

use ipnet::IpNet;
use wildmatch::WildMatch;

/// Something a list may name: a component, a port, a driver.
///
/// Unstable.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Subject {
    pub(super) names: Vec<String>,
    pub(super) addresses: Vec<IpAddr>,
}

impl Subject {
    /// A subject known by all of `names`. Messages use the first.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            names: names.into_iter().map(Into::into).collect(),
            addresses: Vec::new(),
        }
    }

    /// Adds addresses, for subnets to match.
    #[must_use]
    pub fn addresses(mut self, addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        self.addresses.extend(addresses);
        self
    }
}

#[derive(Debug, Clone)]
pub(super) struct Term {
    text: String,
    pattern: Pattern,
}

#[derive(Debug, Clone)]
enum Pattern {
    Name,
    Glob(WildMatch),
    Subnet(IpNet),
}

impl Term {
    /// Refuses what could never match, since in an exclude list nothing else would reveal it.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let numeric = text.starts_with(|c: char| c.is_ascii_digit())
            && text.contains('.')
            && text
                .chars()
                .all(|c| c.is_ascii_digit() || ".*?".contains(c));
        let pattern = if text.contains(char::is_whitespace) {
            return Err(format!(
                "`{text}` holds a blank; separate items with commas"
            ));
        } else if let Ok(address) = text.parse::<IpAddr>() {
            Pattern::Subnet(address.into())
        } else if text.contains('/') || text.contains("::") || numeric {
            let malformed =
                |_| format!("`{text}` is not a subnet; write one as 10.20.0.0/16 or fd00:20::/64");
            Pattern::Subnet(text.parse().map_err(malformed)?)
        } else if let Some(odd) = text
            .chars()
            .find(|c| !c.is_ascii_graphic() || "[]{}\"'=!$#".contains(*c))
        {
            return Err(format!(
                "`{text}` holds {odd:?}; an item is a name, a glob with * or ?, or a subnet"
            ));
        } else if text.contains(['*', '?']) {
            Pattern::Glob(WildMatch::new(text))
        } else {
            Pattern::Name
        };
        Ok(Self {
            text: text.to_owned(),
            pattern,
        })
    }

    pub(super) fn name(name: &str) -> Self {
        Self {
            text: name.to_owned(),
            pattern: Pattern::Name,
        }
    }

    /// A name then matches all that begin with it.
    pub(super) fn into_prefix(mut self) -> Self {
        if self.is_name() {
            self.pattern = Pattern::Glob(WildMatch::new(&format!("{}*", self.text)));
        }
        self
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn is_name(&self) -> bool {
        matches!(self.pattern, Pattern::Name)
    }

    pub(super) fn matches(&self, subject: &Subject) -> bool {
        match &self.pattern {
            Pattern::Name => spellings(subject).any(|name| name == self.text),
            Pattern::Glob(glob) => spellings(subject).any(|name| glob.matches(name)),
            Pattern::Subnet(subnet) => subject
                .addresses
                .iter()
                .any(|address| subnet.contains(address)),
        }
    }
}

/// Each name whole, then its layers.
pub(super) fn spellings(subject: &Subject) -> impl Iterator<Item = &str> {
    subject
        .names
        .iter()
        .flat_map(|name| [name.as_str()].into_iter().chain(name.split(';')))
}
