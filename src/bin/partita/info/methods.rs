//! The tables from the length of the data to the method that moves it, for one kind of endpoint.

use std::fmt;

use partita::raw::{
    config::Settings,
    fabric::Capabilities,
    transfer::{MethodTable, Row},
};
use serde::{Serialize, Serializer};

#[derive(Serialize)]
pub struct Methods {
    messages: Table,
    collectives: Table,
    partitioned_rounds: Table,
}

struct Table(MethodTable);

impl Methods {
    /// The table of a collective depends on the number of its `ranks`.
    pub fn new(capabilities: &Capabilities, settings: &Settings, ranks: usize) -> Self {
        Self {
            messages: Table(MethodTable::for_messages(capabilities, settings)),
            collectives: Table(MethodTable::for_collectives(capabilities, settings, ranks)),
            partitioned_rounds: Table(MethodTable::for_partitions(capabilities, settings)),
        }
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.rows().into_iter().map(|Row { lengths, contiguous, with_gaps }| {
            serde_json::json!({
                "from_bytes": lengths.start(),
                "contiguous": contiguous.to_string(),
                "with_gaps": with_gaps.to_string(),
            })
        }))
    }
}

impl fmt::Display for Methods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, table) in [
            ("messages", &self.messages),
            ("collectives", &self.collectives),
            ("partitioned rounds", &self.partitioned_rounds),
        ] {
            writeln!(f, "  {name}")?;
            table.0.rows().iter().try_for_each(|row| writeln!(f, "    {row}"))?;
        }
        Ok(())
    }
}
