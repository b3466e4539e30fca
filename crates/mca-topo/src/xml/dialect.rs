//! The walk over a file's tags, within limits.

use mca_core::machine::Machine;
use quick_xml::Reader;
use quick_xml::events::Event;

use super::element::Element;

const DEPTH_LIMIT: usize = 128;
const DEVICE_LIMIT: usize = 8192;

/// One program's way of writing a machine in XML.
pub(super) trait Dialect: Default {
    /// What to do about a faulty file.
    const REMEDY: &str;

    fn enter(&mut self, tag: &Element<'_>) -> Result<(), String>;
    fn leave(&mut self);
    fn finish(self) -> Machine;
}

pub(super) fn read<D: Dialect>(text: &str) -> Result<Machine, String> {
    let (mut walk, mut depth) = (D::default(), 0);
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let at = |offset: u64, problem: String| {
        let before = text.bytes().take(offset as usize);
        let line = before.filter(|&byte| byte == b'\n').count() + 1;
        format!("line {line}: {problem}; {}", D::REMEDY)
    };
    loop {
        let step = match reader.read_event() {
            Ok(Event::Start(_)) if depth == DEPTH_LIMIT => {
                Err(format!("elements nest more than {DEPTH_LIMIT} deep"))
            }
            Ok(Event::Start(start)) => {
                depth += 1;
                Element::new(&start).and_then(|tag| walk.enter(&tag))
            }
            Ok(Event::End(_)) => {
                depth = depth.saturating_sub(1);
                walk.leave();
                Ok(())
            }
            Ok(Event::Eof) if depth == 0 => return Ok(walk.finish()),
            Ok(Event::Eof) | Err(quick_xml::Error::Syntax(_)) => {
                Err("the XML is cut short".to_owned())
            }
            Ok(_) => Ok(()),
            Err(error) => Err(format!("the XML is damaged: {error}")),
        };
        step.map_err(|problem| at(reader.buffer_position(), problem))?;
    }
}

/// Whether the first element has this name.
pub(super) fn has_root(text: &str, name: &str) -> bool {
    let mut reader = Reader::from_str(text);
    loop {
        match reader.read_event() {
            Ok(Event::Start(root) | Event::Empty(root)) => return root.name().0 == name,
            Ok(Event::Eof) | Err(_) => return false,
            Ok(_) => {}
        }
    }
}

pub(super) fn check_count(devices: usize) -> Result<(), String> {
    match devices > DEVICE_LIMIT {
        true => Err(format!("there are more than {DEVICE_LIMIT} devices")),
        false => Ok(()),
    }
}
