//! The rank's number at the start of each line of its output.

#[derive(Clone, Copy, PartialEq)]
pub enum Label {
    /// MPICH's `[0] `.
    Rank,
    /// Open MPI's `[1,0]<stdout>:`.
    Stream,
}

/// Labels one stream of each rank.
pub struct Labels {
    label: Label,
    stream: &'static str,
    is_mid_line: Vec<bool>,
}

impl Labels {
    pub fn new(label: Label, stream: &'static str, ranks: usize) -> Self {
        Self { label, stream, is_mid_line: vec![false; ranks] }
    }

    /// The next output of `rank`, with its labels.
    pub fn add(&mut self, rank: usize, bytes: &[u8]) -> Vec<u8> {
        let text = match self.label {
            Label::Rank => format!("[{rank}] "),
            Label::Stream => format!("[1,{rank}]<{}>:", self.stream),
        };
        let mut labelled = Vec::new();
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::replace(&mut self.is_mid_line[rank], !line.ends_with(b"\n")) {
                labelled.extend(text.as_bytes());
            }
            labelled.extend(line);
        }
        labelled
    }
}
