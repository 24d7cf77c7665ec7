//! Reads `abi/peers/constants.txt`.

/// The values that one kind of argument takes.
pub struct Set {
    pub name: String,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub name: String,
    pub mpich: Option<i64>,
    /// For a handle, its value in Fortran.
    pub openmpi: Option<i64>,
    /// The object of Open MPI's whose address is the handle.
    pub object: Option<String>,
}

fn number(text: &str) -> Option<i64> {
    let parsed = || text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| i64::from_str_radix(digits, 16));
    // MPICH's handles are `int`s, and some are negative.
    (text != "-").then(|| i64::from(parsed().unwrap_or_else(|error| panic!("{text}: {error}")) as i32))
}

pub fn read() -> Vec<Set> {
    let mut sets: Vec<Set> = Vec::new();
    for line in include_str!("../../peers/constants.txt").lines().filter(|line| !line.starts_with('#')) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            [heading] => sets.push(Set { name: heading.trim_matches(['[', ']']).into(), rows: Vec::new() }),
            [name, mpich, openmpi] => {
                let (object, openmpi) = openmpi.split_once('=').map_or((None, openmpi), |it| (Some(it.0.into()), it.1));
                let row = Row { name: name.into(), mpich: number(mpich), openmpi: number(openmpi), object };
                sets.last_mut().expect("a heading comes first").rows.push(row);
            }
            _ => panic!("`{line}` is neither a heading nor a row"),
        }
    }
    sets
}
