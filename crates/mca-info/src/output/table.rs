//! Aligned columns.

use anstyle::Style;

use super::result::Output;
use super::style::{FAINT, PLAIN, printable};

/// Text in one style.
#[derive(Debug, Clone, Default)]
pub(crate) struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub(crate) fn new(style: Style, text: impl AsRef<str>) -> Self {
        let text = printable(text.as_ref()).into_owned();
        Self { text, style }
    }

    fn width(&self) -> usize {
        self.text.chars().count()
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::new(PLAIN, text)
    }
}

/// Rows of cells. A column that is empty in every row is left out.
#[derive(Debug, Default)]
pub(crate) struct Table {
    titles: Vec<Cell>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    /// A table under these titles; with none, it has no title row.
    pub(crate) fn new(titles: &[&str]) -> Self {
        Self {
            titles: titles.iter().map(|title| Cell::new(FAINT, title)).collect(),
            rows: Vec::new(),
        }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(cells.into_iter().collect());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Each column that has content, and its width.
    fn columns(&self) -> Vec<(usize, usize)> {
        let count = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let measure = |column| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            let widest = cells.map(Cell::width).max().filter(|&width| width > 0)?;
            let title = self.titles.get(column).map_or(0, Cell::width);
            Some((column, widest.max(title)))
        };
        (0..count).filter_map(measure).collect()
    }
}

impl Output {
    /// Writes a table, indented. On a terminal the last column wraps within itself.
    pub(crate) fn table(&mut self, table: &Table) {
        const GAP: usize = 2;
        const NARROWEST: usize = 24;
        let columns = table.columns();
        let titles = (!table.titles.is_empty() && !table.is_empty()).then_some(&table.titles);
        for row in titles.into_iter().chain(&table.rows) {
            let mut padding = GAP;
            let mut indent = GAP;
            for &(column, width) in &columns {
                let start = indent;
                indent += width + GAP;
                let Some(cell) = row.get(column).filter(|cell| !cell.text.is_empty()) else {
                    padding += width + GAP;
                    continue;
                };
                self.text.push_str(&" ".repeat(padding));
                let is_last = columns.last().is_some_and(|&(last, _)| last == column);
                let room = self
                    .width
                    .filter(|_| is_last)
                    .map(|width| width.saturating_sub(start));
                match room.filter(|&room| room >= NARROWEST) {
                    Some(room) => self.span(cell.style, &wrapped(&cell.text, room, start)),
                    None => self.span(cell.style, &cell.text),
                }
                padding = width - cell.width() + GAP;
            }
            self.text.push('\n');
        }
    }
}

fn wrapped(text: &str, room: usize, indent: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < room => {
                line.extend([" ", word])
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines.join(&format!("\n{:indent$}", ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_column_wraps_within_itself() {
        let mut out = Output {
            text: String::new(),
            wants_json: false,
            coloured: false,
            width: Some(34),
        };
        let mut table = Table::new(&["NIC", "UNUSED", "WHY"]);
        table.row(["eth0", "", "the port is down; check its cable"].map(Cell::from));
        out.table(&table);
        assert_eq!(
            out.text,
            "  NIC   WHY\n  eth0  the port is down; check\n        its cable\n"
        );
    }
}
