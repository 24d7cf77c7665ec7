#![allow(unsafe_code)]

mod examples;
mod extremes;
mod model;
mod reductions;
