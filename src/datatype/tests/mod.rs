mod examples;
mod extremes;
mod model;
mod reductions;
