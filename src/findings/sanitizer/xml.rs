//! Reads compute-sanitizer's XML one record at a time, so that memory does not grow with the file.

use std::io::BufRead;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;

use crate::error::{Context, Error, Result};

const ROOT: &str = "ComputeSanitizerOutput";
/// A record has about five levels.
const MAX_DEPTH: usize = 64;

/// The sanitizer's elements have no attributes.
#[derive(Default)]
pub struct Element {
    pub name: String,
    text: String,
    pub children: Vec<Element>,
}

impl Element {
    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name == name)
    }

    /// The text of a child, unless it is empty.
    pub fn text(&self, child: &str) -> Option<&str> {
        Some(self.child(child)?.text.trim()).filter(|text| !text.is_empty())
    }

    pub fn number<T: std::str::FromStr>(&self, child: &str) -> Option<T> {
        self.text(child)?.parse().ok()
    }
}

/// Calls `visit` with each complete record, even if the file then turns out to be truncated.
pub fn for_each_record(source: impl BufRead, mut visit: impl FnMut(&Element)) -> Result<()> {
    const DAMAGED: &str = "it is truncated or damaged";
    let (mut reader, mut buffer) = (Reader::from_reader(source), Vec::new());
    reader.config_mut().expand_empty_elements = true;
    let mut open: Vec<Element> = Vec::new();
    loop {
        buffer.clear();
        match (reader.read_event_into(&mut buffer).context(DAMAGED)?, open.last_mut()) {
            (Event::Start(tag), parent) => {
                let name = tag.name().as_ref().to_owned();
                if (parent.is_none() && name != ROOT) || open.len() == MAX_DEPTH {
                    return Err(Error::new("it is not compute-sanitizer's XML"));
                }
                open.push(Element { name, ..Element::default() });
            }
            (Event::Text(text), Some(element))
                if element.children.is_empty() && element.name != ROOT =>
            {
                element.text += &text;
            }
            (Event::GeneralRef(name), Some(element)) => {
                element.text += &unescape(&format!("&{};", &*name)).context(DAMAGED)?;
            }
            (Event::End(_), _) => match (open.pop(), &mut open[..]) {
                (Some(record), [_root]) => visit(&record),
                (Some(element), [.., parent]) => parent.children.push(element),
                _ => return Ok(()),
            },
            (Event::Eof, _) => return Err(Error::new("it is truncated")),
            _ => {}
        }
    }
}
