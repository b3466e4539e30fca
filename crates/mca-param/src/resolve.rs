//! Checks what the sources say against the registry, and ranks it.

use std::collections::BTreeMap;

use crate::error::{Error, Problem, quoted};
use crate::kind::Kind;
use crate::name::normalize;
use crate::open_mpi;
use crate::params::{Checked, Entry, Params, SECRET, Setting};
use crate::quantity;
use crate::reading::{Author, Raw, Reading, Scene};
use crate::registry::{Registry, STRICT, Spellings, Target};
use crate::source::{Layer, Source};
use crate::unknown;

/// Finding the nearest name is slow, and a file with more unknown names than this is the wrong file.
const MOST_UNKNOWN_NAMES: usize = 200;

/// Room for a list of hundreds of names; each is matched against every port, and quoted in messages.
const LONGEST_VALUE: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unknown {
    Report,
    Ignore,
}

struct Resolver<'a> {
    registry: &'a Registry,
    spellings: Spellings<'a>,
    /// The settings of each parameter, by real name.
    stacks: BTreeMap<&'a str, Vec<Checked>>,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
    inactive: Vec<Setting>,
}

pub(crate) fn resolve(
    reading: Reading,
    registry: &Registry,
    unknown: Unknown,
) -> Result<Params, Error> {
    let Reading {
        mut settings,
        mut errors,
        warnings,
        scene,
        ..
    } = reading;
    let spellings = registry.spellings(&mut errors);
    let mut resolver = Resolver {
        registry,
        spellings,
        stacks: BTreeMap::new(),
        errors,
        warnings,
        inactive: Vec::new(),
    };
    for (name, declared) in &registry.declared {
        resolver.apply(&Raw::new(
            name,
            declared.param.default_text(),
            Source::new(Layer::Default, 0),
        ));
    }
    let read_lists = |settings: &[Raw], errors: &mut Vec<Problem>| match scene.follows_open_mpi {
        true => open_mpi::Lists::read(settings, errors),
        false => open_mpi::Lists::default(),
    };
    let mut lists = read_lists(&settings, &mut resolver.errors);
    let idle = lists.idle(registry, &settings);
    if scene.beside_open_mpi {
        settings.retain(|raw| !open_mpi::is_private(raw));
        lists = read_lists(&settings, &mut Vec::new());
    }
    let mut strangers = Vec::new();
    for raw in &settings {
        let name = normalize(&raw.name);
        let is_list = scene.follows_open_mpi && open_mpi::LISTS.contains(&&*name);
        if idle.iter().any(|part| name.contains(part)) && resolver.target(raw).is_some() {
            resolver
                .inactive
                .push(Setting::new(name, raw.text.clone(), raw.source.clone()));
        } else if !resolver.apply(raw) && !is_list {
            strangers.push(raw);
        }
    }
    let translated = lists.translate(registry, unknown == Unknown::Ignore);
    resolver.errors.extend(translated.errors);
    resolver.warnings.extend(translated.warnings);
    for raw in &translated.settings {
        resolver.apply(raw);
    }
    if unknown == Unknown::Report {
        strangers.retain(|raw| match raw.author {
            // Open MPI has hundreds of parameters that mean nothing here.
            _ if raw.source.is_open_mpi() => false,
            // `--tune` and `--mca` are Open MPI's too, and one file or script may serve both.
            Author::User
                if scene.follows_open_mpi
                    && matches!(raw.source.layer(), Layer::NamedFile | Layer::CommandLine) =>
            {
                let name = normalize(&raw.name);
                unknown::looks_like_ours(&name, registry)
                    && !open_mpi::is_of_its_coll(&name, &raw.text)
            }
            Author::ApplicationUser => {
                unknown::is_near_miss(&normalize(&raw.name), registry, &resolver.spellings)
            }
            Author::User | Author::Program => true,
        });
        resolver.report(&strangers, &scene.info_command);
    }
    resolver.finish(unknown, scene)
}

impl<'a> Resolver<'a> {
    /// Checks and stacks a setting. False if its name is not known.
    fn apply(&mut self, raw: &Raw) -> bool {
        let Some(target) = self.target(raw) else {
            return false;
        };
        if let Some(old) = target.synonym.filter(|synonym| synonym.is_deprecated()) {
            self.warnings.push(Problem::at(
                &raw.source,
                format!("{} is deprecated; use {}", old.name(), target.name),
            ));
        }
        match check(raw, target) {
            Ok(checked) => self.stacks.entry(target.name).or_default().push(checked),
            Err(problem) => self.errors.push(problem),
        }
        true
    }

    fn target(&self, raw: &Raw) -> Option<Target<'a>> {
        let name = normalize(&raw.name);
        // Open MPI also takes each of its names with the project in front.
        let long_form = || {
            let short = name.strip_prefix("opal_").or(name.strip_prefix("ompi_"))?;
            self.spellings
                .get(short)
                .filter(|target| target.synonym.is_some() && !target.name.starts_with("mca_"))
        };
        let by_alias = || {
            self.registry.aliases.iter().find_map(|(alias, real)| {
                let own = name.strip_prefix(alias)?;
                self.spellings.get(&*format!("{real}{own}"))
            })
        };
        let target = self.spellings.get(name.as_str());
        let target = target.or_else(long_form).or_else(by_alias)?;
        let is_namesake = raw.source.is_open_mpi() && open_mpi::has_namesake(target.name);
        (!is_namesake && !open_mpi::is_of_its_coll(&name, &raw.text)).then_some(*target)
    }

    fn holds(&self, name: &str, text: &str) -> bool {
        let settings = self.stacks.get(name).into_iter().flatten();
        settings
            .max_by_key(|checked| precedence(checked, name))
            .is_some_and(|winner| winner.setting.text() == text)
    }

    fn report(&mut self, strangers: &[&Raw], command: &str) {
        let (coded, written): (Vec<&Raw>, Vec<&Raw>) = strangers
            .iter()
            .partition(|raw| raw.author == Author::Program);
        for raw in coded.iter().chain(written.iter().take(MOST_UNKNOWN_NAMES)) {
            let name = normalize(&raw.name);
            if !unknown::is_of_absent_component(&name, self.registry) {
                let problems = match raw.author {
                    Author::User | Author::ApplicationUser => &mut self.warnings,
                    Author::Program => &mut self.errors,
                };
                if !unknown::may_be_of_a_plugin(&name, self.registry) {
                    problems.push(unknown::no_parameter(raw, &name, &self.spellings, command));
                    continue;
                }
                // Nothing tells an outside plugin's parameter from a made-up one.
                problems.push(unknown::no_component(raw, &name, &self.spellings));
            }
            let text = match unknown::may_be_secret(&name, self.registry) {
                true => "<hidden>".to_owned(),
                false => raw.text.clone(),
            };
            self.inactive
                .push(Setting::new(name, text, raw.source.clone()));
        }
        if let Some(next) = written.get(MOST_UNKNOWN_NAMES) {
            let message = format!(
                "{} more names are unknown, from here on",
                written.len() - MOST_UNKNOWN_NAMES
            );
            self.warnings.push(Problem::at(&next.source, message));
        }
    }

    fn finish(self, unknown: Unknown, scene: Scene) -> Result<Params, Error> {
        let strict = self.holds(STRICT, "true");
        let Self {
            registry,
            stacks,
            mut errors,
            mut warnings,
            inactive,
            ..
        } = self;
        let mut entries = Vec::new();
        for (name, mut stack) in stacks {
            stack.sort_by_key(|checked| precedence(checked, name));
            stack.reverse();
            warnings.extend(
                stack[1..]
                    .iter()
                    .filter_map(|loser| surprise(name, &stack[0], loser)),
            );
            entries.push(Entry::new(name, registry.declared[name].clone(), stack));
        }
        errors.sort_by_key(|problem| {
            problem
                .source()
                .map(|source| (source.rank(), source.line()))
        });
        if unknown == Unknown::Report && (strict || !errors.is_empty()) {
            // Beside an error, a mistyped name would otherwise cost a second run to find.
            let label = if strict {
                "an error under mca_strict"
            } else {
                "a warning"
            };
            errors.extend(warnings.drain(..).map(|warning| warning.labelled(label)));
        }
        if errors.is_empty() {
            Ok(Params::new(entries, warnings, inactive, scene))
        } else {
            Err(Error::new(errors))
        }
    }
}

fn precedence(checked: &Checked, real_name: &str) -> impl Ord + use<> {
    checked
        .setting
        .source()
        .precedence(checked.setting.name() == real_name)
}

fn check(raw: &Raw, target: Target<'_>) -> Result<Checked, Problem> {
    let spelling = raw
        .shown_as
        .as_deref()
        .unwrap_or(target.synonym.map_or(target.name, |synonym| synonym.name()));
    let refuse = |expected: String| {
        let alias = if spelling == target.name {
            String::new()
        } else {
            format!(" (a synonym of {})", target.name)
        };
        Problem::at(
            &raw.source,
            format!(
                "{spelling}{alias} cannot be {}: expected {expected}",
                quoted(if target.param.is_secret() {
                    SECRET
                } else {
                    &raw.text
                })
            ),
        )
    };
    let mut text = raw.text.trim();
    if text.len() > LONGEST_VALUE {
        return Err(refuse("at most 8 KiB of text".to_owned()));
    }
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(refuse("text in UTF-8".to_owned()));
    }
    if let Some(values) = target
        .synonym
        .map(|synonym| synonym.values())
        .filter(|values| !values.is_empty())
    {
        let Some((_, ours)) = values
            .iter()
            .find(|(theirs, _)| theirs.eq_ignore_ascii_case(text))
        else {
            return Err(refuse(
                Kind::OneOf(values.iter().map(|(theirs, _)| theirs.clone()).collect()).to_string(),
            ));
        };
        text = ours;
    }
    let kind = target.param.kind();
    let value = kind.parse(text).ok_or_else(|| {
        let octal = matches!(kind, Kind::Int { .. } | Kind::Size { .. } | Kind::Verbosity)
            && quantity::looks_octal(text);
        refuse(format!(
            "{kind}{}",
            if octal {
                ", with no leading zero, which Open MPI reads as octal"
            } else {
                ""
            }
        ))
    })?;
    Ok(Checked::new(
        spelling.to_owned(),
        value,
        raw.source.clone(),
        target.param,
    ))
}

/// A warning, if whoever made the losing setting has reason to think that it holds.
fn surprise(name: &str, winner: &Checked, loser: &Checked) -> Option<Problem> {
    let (won, lost) = (&winner.setting, &loser.setting);
    let why = if winner.value == loser.value {
        return None;
    } else if !won.source().outranks(lost.source()) {
        // A program or wrapper script that sets a name again means to replace it.
        if won.name() == lost.name()
            && matches!(won.source().layer(), Layer::Runtime | Layer::CommandLine)
        {
            return None;
        }
        format!(
            "{} is set to {} in the same place, {}; keep one",
            won.name(),
            quoted(won.text()),
            won.source()
        )
    } else if won.source().layer() == Layer::Override && lost.source().layer() > Layer::System {
        // What a site excludes narrows a user's list, or adds to it.
        if winner.excludes(name) && !lost.text().is_empty() {
            return None;
        }
        format!(
            "the site fixes {name} at {} in {}",
            quoted(won.text()),
            won.source()
        )
    } else {
        return None;
    };
    Some(Problem::at(
        lost.source(),
        format!(
            "{} = {} is ignored: {why}",
            lost.name(),
            quoted(lost.text())
        ),
    ))
}
