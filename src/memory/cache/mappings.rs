//! Which memory is private and anonymous, by the kernel's list of this process's mappings.
//!
//! Only such memory is cached. The pages of a file or of shared memory can be replaced through the file, and no event
//! tells of that.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
};

/// The mappings that hold `pages`, as one range, if they are all private and anonymous.
pub fn private_anonymous(pages: &Range<usize>) -> Option<Range<usize>> {
    find(BufReader::new(File::open("/proc/self/maps").ok()?), pages)
}

fn find(list: impl BufRead, pages: &Range<usize>) -> Option<Range<usize>> {
    let mut found = pages.start..pages.start;
    for line in list.split(b'\n') {
        let (mapping, is_eligible) = parse(&String::from_utf8_lossy(&line.ok()?))?;
        if mapping.end <= found.end {
            continue;
        }
        if mapping.start > found.end || !is_eligible {
            return None;
        }
        found = found.start.min(mapping.start)..mapping.end;
        if found.end >= pages.end {
            return Some(found);
        }
    }
    None
}

/// A line has the addresses, the permissions, the offset, the device, the inode, and perhaps a name.
fn parse(line: &str) -> Option<(Range<usize>, bool)> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let is_eligible = fields.next()?.ends_with('p') && fields.nth(1)? == "00:00" && fields.next()? == "0";
    Some((usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?, is_eligible))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_run_of_private_anonymous_mappings_is_found() {
        let list = b"1000-3000 rw-p 00000000 fe:01 77 /bin/\xff p\n\
                     3000-5000 rw-p 00000000 00:00 0 [heap]\n\
                     5000-8000 r--p 00000000 00:00 0\n\
                     9000-a000 rw-p 00000000 00:00 0\n\
                     a000-b000 rw-s 00000000 00:01 5 /dev/zero (deleted)\n";
        for (pages, expected) in [
            (0x4000..0x5000, Some(0x3000..0x5000)),
            (0x4000..0x6000, Some(0x3000..0x8000)),
            (0x2000..0x4000, None),
            (0x7000..0xa000, None),
            (0x9000..0xb000, None),
            (0xb000..0xc000, None),
        ] {
            assert_eq!(find(&list[..], &pages), expected, "{pages:x?}");
        }
    }
}
