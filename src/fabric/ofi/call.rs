//! Calling the functions in a libfabric object's tables.

/// Calls a function from one of an object's tables. It answers "not implemented" if the provider left it out.
macro_rules! call {
    ($table:expr => $function:ident($($argument:expr),*)) => {
        match (*$table).$function {
            Some(function) => function($($argument),*) as isize,
            None => -(libc::ENOSYS as isize),
        }
    };
}

pub(super) use call;
