//! Lists as they are read, and how those from different sources combine.

use std::borrow::Borrow;
use std::fmt;

use mca_param::{Entry, Layer, Params, Setting, Source};

use super::term::{Subject, Term};

/// Open MPI takes each name in this list as a prefix, so that `docker` leaves out `docker0`.
const OF_PREFIXES: &str = "btl_tcp_if_exclude";

/// A list that is malformed, contradicts another, or leaves nothing. The text names the sources and the remedy.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ListError {
    /// The lists are wrong on any host.
    #[error("{0}")]
    Invalid(String),
    /// The lists allow nothing that this host has.
    #[error("{0}")]
    Unmatched(String),
}

/// As `Display`, since this is what `?` in `main` prints.
impl fmt::Debug for ListError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The terms that one source gave to one parameter.
#[derive(Debug, Clone)]
pub(super) struct List {
    setting: Setting,
    pub(super) terms: Vec<Term>,
}

impl List {
    /// `None` if `text` holds no term.
    fn parse(setting: &Setting, text: &str, caret_remedy: &str) -> Result<Option<Self>, ListError> {
        let mut list = Self {
            setting: setting.clone(),
            terms: Vec::new(),
        };
        for text in text
            .split(',')
            .map(str::trim)
            .filter(|text| !text.is_empty())
        {
            let term = if text.starts_with('^') {
                Err(caret_remedy.to_owned())
            } else if setting.name() == OF_PREFIXES {
                Term::parse(text).map(Term::into_prefix)
            } else {
                Term::parse(text)
            };
            let term = term.map_err(|why| ListError::Invalid(format!("{list}: {why}")))?;
            list.terms.push(term);
        }
        Ok((!list.terms.is_empty()).then_some(list))
    }

    pub(super) fn source(&self) -> &Source {
        self.setting.source()
    }

    /// Whether a person set it, rather than the runtime or the component.
    fn is_users(&self) -> bool {
        self.source().layer() > Layer::Runtime
    }

    pub(super) fn find(&self, subject: &Subject) -> Option<&Term> {
        self.terms.iter().find(|term| term.matches(subject))
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}={} from {}",
            self.setting.name(),
            self.setting.text(),
            self.source()
        )
    }
}

/// The include and exclude lists in force for one kind of subject. The default allows everything.
///
/// A term is a name, a glob with `*` and `?`, an IP address or a subnet. A name also matches each `;` layer of
/// a layered name, and never matches by prefix.
///
/// Unstable.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub(super) include: Option<List>,
    /// They add up. The highest comes first.
    pub(super) excludes: Vec<List>,
    /// Exclude lists that a higher include list replaced.
    pub(super) replaced: Vec<List>,
}

impl Filter {
    /// From the parameters `<stem>_include` and `<stem>_exclude`.
    ///
    /// A higher include replaces a lower exclude, unless that is the site's override; a higher exclude narrows
    /// a lower include. Excludes add up.
    ///
    /// # Errors
    /// If one source sets both, a term is malformed, or the parameters are not declared.
    pub fn from_pair(params: &Params, stem: &str) -> Result<Self, ListError> {
        let remedy = format!("`^` has no meaning here; list what to leave out in {stem}_exclude");
        let read = |suffix: &str| -> Result<Vec<List>, ListError> {
            let lists = entry(params, &format!("{stem}_{suffix}"))?.lists();
            let parsed = lists.map(|setting| List::parse(setting, setting.text(), &remedy));
            parsed.filter_map(Result::transpose).collect()
        };
        Self::combine(read("include")?.pop(), read("exclude")?)
    }

    /// From one parameter that holds `a,b` (only these) or `^a,b` (all but these), in any letter case.
    ///
    /// What it overrode still counts, by the rules of [`from_pair`](Self::from_pair).
    ///
    /// # Errors
    /// If a term is malformed, `^` is not at the start, or the parameter is not declared.
    pub fn from_list(params: &Params, name: &str) -> Result<Self, ListError> {
        let remedy = "`^` goes once, at the start, and excludes the whole list";
        let (mut include, mut excludes) = (None, Vec::new());
        for setting in entry(params, name)?.lists() {
            let text = setting.text().to_ascii_lowercase();
            let list = List::parse(setting, text.trim_start_matches('^'), remedy)?;
            match text.starts_with('^') {
                true => excludes.extend(list),
                false => include = list,
            }
        }
        Self::combine(include, excludes)
    }

    fn combine(include: Option<List>, mut excludes: Vec<List>) -> Result<Self, ListError> {
        let mut replaced = Vec::new();
        if let Some(wanted) = &include {
            let up = wanted.source();
            let is_below = |list: &mut List| {
                up.outranks(list.source()) && list.source().layer() != Layer::Override
            };
            replaced.extend(excludes.extract_if(.., is_below));
            let is_beside =
                |list: &&List| !up.outranks(list.source()) && !list.source().outranks(up);
            if let Some(unwanted) = excludes.iter().find(is_beside)
                && up.layer() != Layer::Default
            {
                return Err(ListError::Invalid(format!(
                    "{wanted} and {unwanted} contradict each other; one source may set only one of them"
                )));
            }
        }
        Ok(Self {
            include,
            excludes,
            replaced,
        })
    }

    /// This filter without the defaults that would defeat a user's list. `all` are the filters that judge
    /// `subjects`, this one among them.
    ///
    /// A user's include list replaces every default. A user's exclude list narrows a default include list, or
    /// replaces it if nothing would be left.
    pub(crate) fn yielding(
        &self,
        all: &[&Self],
        subjects: impl Iterator<Item = impl Borrow<Subject>> + Clone,
    ) -> Self {
        let mut own = self.clone();
        if all
            .iter()
            .flat_map(|other| &other.include)
            .any(List::is_users)
        {
            own.include.take_if(|list| !list.is_users());
            let defaults = own.excludes.extract_if(.., |list| !list.is_users());
            own.replaced.extend(defaults);
        }
        let unwanted = || {
            all.iter()
                .flat_map(|other| &other.excludes)
                .filter(|list| list.is_users())
        };
        let is_emptied = |list: &List| {
            let mut wanted = subjects
                .clone()
                .filter(|subject| list.find(subject.borrow()).is_some())
                .peekable();
            !list.is_users()
                && wanted.peek().is_some()
                && wanted
                    .all(|subject| unwanted().any(|list| list.find(subject.borrow()).is_some()))
        };
        match own.include.as_ref().is_some_and(is_emptied) {
            true => own.without_include(),
            false => own,
        }
    }

    /// Whether neither list is set.
    pub(crate) fn is_empty(&self) -> bool {
        self.include.is_none() && self.excludes.is_empty()
    }

    /// Whether the include list was given as one of Open MPI's `openib` lists.
    pub(crate) fn is_openibs(&self) -> bool {
        let mut lists = self.include.iter();
        lists.any(|list| list.setting.name().starts_with("btl_openib_"))
    }

    /// This filter as if its include list had not been set.
    pub(crate) fn without_include(&self) -> Self {
        Self {
            excludes: [&self.excludes[..], &self.replaced].concat(),
            ..Self::default()
        }
    }

    /// Reads each term that is `alias` as `name`.
    pub(crate) fn alias(&mut self, alias: &str, name: &str) {
        let lists = self.include.iter_mut().chain(&mut self.excludes);
        let terms = lists
            .chain(&mut self.replaced)
            .flat_map(|list| &mut list.terms);
        for term in terms.filter(|term| term.text() == alias) {
            *term = Term::name(name);
        }
    }

    /// Whether the lists allow `subject`, and which term says so.
    pub fn judge(&self, subject: &Subject) -> Verdict<'_> {
        let included = self.include.as_ref().map(|list| (list, list.find(subject)));
        let excluded = self
            .excludes
            .iter()
            .find_map(|list| Some((list, list.find(subject)?)));
        Verdict(match (included, excluded) {
            (Some((wanted, Some(_))), Some((list, term))) => Ruling::Excluded {
                list,
                term,
                despite: Some(wanted),
            },
            (_, Some((list, term))) => Ruling::Excluded {
                list,
                term,
                despite: None,
            },
            (Some((list, Some(term))), None) => Ruling::Included { list, term },
            (Some((list, None)), None) => Ruling::LeftOut { list },
            (None, None) => Ruling::Unlisted,
        })
    }
}

fn entry<'a>(params: &'a Params, name: &str) -> Result<&'a Entry, ListError> {
    params
        .entry(name)
        .ok_or_else(|| ListError::Invalid(format!("no parameter {name} is declared")))
}

/// What a [`Filter`] says of one subject. Displays as the reason, with the list and its source.
///
/// Unstable.
#[derive(Debug, Clone, Copy)]
pub struct Verdict<'a>(Ruling<'a>);

#[derive(Debug, Clone, Copy)]
enum Ruling<'a> {
    Unlisted,
    Included {
        list: &'a List,
        term: &'a Term,
    },
    LeftOut {
        list: &'a List,
    },
    Excluded {
        list: &'a List,
        term: &'a Term,
        despite: Option<&'a List>,
    },
}

impl<'a> Verdict<'a> {
    /// Whether the subject may be used.
    pub fn is_allowed(&self) -> bool {
        matches!(self.0, Ruling::Unlisted | Ruling::Included { .. })
    }

    /// Whether it is allowed and an include term names it.
    pub fn is_included(&self) -> bool {
        matches!(self.0, Ruling::Included { .. })
    }

    /// The term that decided, if one matched.
    pub fn term(&self) -> Option<&'a str> {
        match self.0 {
            Ruling::Included { term, .. } | Ruling::Excluded { term, .. } => Some(term.text()),
            Ruling::Unlisted | Ruling::LeftOut { .. } => None,
        }
    }

    /// The source of the list that decided, if one did.
    pub fn source(&self) -> Option<&'a Source> {
        match self.0 {
            Ruling::Included { list, .. }
            | Ruling::LeftOut { list }
            | Ruling::Excluded { list, .. } => Some(list.source()),
            Ruling::Unlisted => None,
        }
    }
}

impl fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut by = |verb: &str, list: &List, term: &Term| match list.terms.len() {
            1 => write!(f, "{verb} by {list}"),
            _ => write!(f, "{verb} by `{}` in {list}", term.text()),
        };
        match self.0 {
            Ruling::Unlisted => f.write_str("no list names it"),
            Ruling::Included { list, term } => by("included", list, term),
            Ruling::LeftOut { list } => write!(f, "not in {list}"),
            Ruling::Excluded {
                list,
                term,
                despite,
            } => {
                by("excluded", list, term)?;
                despite.map_or(Ok(()), |wanted| write!(f, ", which outranks {wanted}"))
            }
        }
    }
}
