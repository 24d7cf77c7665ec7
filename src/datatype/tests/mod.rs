mod examples;
mod model;
mod reductions;
