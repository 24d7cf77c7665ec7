//! Categories: one for each table of the settings file, with the performance variables and events of its subject.

use std::sync::LazyLock;

use super::{control, events, performance};

/// The name of the category of the keys at the top of the file.
const TOP: &str = "job";

pub struct Category {
    pub name: &'static str,
    pub description: String,
    pub control_variables: Vec<i32>,
    pub performance_variables: Vec<i32>,
    pub events: Vec<i32>,
}

pub static CATEGORIES: LazyLock<Vec<Category>> = LazyLock::new(|| {
    let variables = &control::VARIABLES.list;
    let category = |variable: &control::Variable| if variable.table.is_empty() { TOP } else { variable.table };
    let describe = |first: &control::Variable| {
        let name = category(first);
        Category {
            name,
            description: control::one_line(first.table_description),
            control_variables: indices(variables, |it| category(it) == name),
            performance_variables: indices(performance::VARIABLES, |it| it.category == name),
            events: indices(&events::TYPES, |it| it.category == name),
        }
    };
    variables.chunk_by(|a, b| a.table == b.table).map(|table| describe(&table[0])).collect()
});

fn indices<T>(items: &[T], belongs: impl Fn(&T) -> bool) -> Vec<i32> {
    (0..).zip(items).filter(|(_, item)| belongs(item)).map(|(index, _)| index).collect()
}
